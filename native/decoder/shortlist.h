// Chooses the hypotheses that go on to the next frame.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "decoder/labels.h"

namespace decoder {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

struct Candidate {
  double rank;
  int32_t source;  // its place in the beam, or its parent's
  Label label;     // what it adds to the parent; kNoLabel if it is in the beam already
};

// Keeps the best `fewest` candidates, and others within `margin` of the best, up to `most` in all.
// Until more than `most` have been offered in one frame it keeps all, so a wide beam is exact.
class Shortlist {
 public:
  Shortlist(size_t fewest, size_t most, double margin)
      : fewest_(fewest), most_(most), margin_(margin) {}

  void Clear() {
    candidates_.clear();
    floor_ = best_ = kImpossible;
    tighten_at_ = 2 * most_;
  }

  // No candidate at or below this rank can be chosen.
  double floor() const { return floor_; }

  bool has_overflowed() const { return has_overflowed_; }

  void Offer(const Candidate& candidate) {
    if (candidate.rank <= floor_) return;
    candidates_.push_back(candidate);
    best_ = std::max(best_, candidate.rank);
    if (candidates_.size() >= tighten_at_) Tighten();
  }

  // Drops the candidates that can no longer be chosen, and raises the floor.
  const std::vector<Candidate>& Tighten() {
    has_overflowed_ |= candidates_.size() > most_;
    if (!has_overflowed_ || candidates_.size() < fewest_) return candidates_;
    const double limit = best_ - margin_;
    const auto far = std::partition(candidates_.begin(), candidates_.end(),
                                    [limit](const Candidate& each) { return each.rank > limit; });
    const auto near = static_cast<size_t>(far - candidates_.begin());
    if (near >= most_) {
      KeepBest(most_, candidates_.begin(), far);
    } else if (near < fewest_) {
      KeepBest(fewest_, far, candidates_.end());
    } else {
      candidates_.resize(near);
      floor_ = std::max(floor_, limit);
    }
    tighten_at_ = 2 * candidates_.size();
    return candidates_;
  }

 private:
  using Iterator = std::vector<Candidate>::iterator;

  // The last candidate to keep is known to lie in [first, last).
  void KeepBest(size_t count, Iterator first, Iterator last) {
    std::nth_element(first, candidates_.begin() + (count - 1), last,
                     [](const Candidate& a, const Candidate& b) { return a.rank > b.rank; });
    candidates_.resize(count);
    floor_ = candidates_.back().rank;
  }

  size_t fewest_, most_;
  double margin_;
  std::vector<Candidate> candidates_;
  double floor_ = kImpossible, best_ = kImpossible;
  size_t tighten_at_ = 0;
  bool has_overflowed_ = false;
};

}  // namespace decoder
