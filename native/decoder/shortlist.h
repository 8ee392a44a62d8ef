// Chooses the hypotheses that go on to the next frame.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

namespace decoder {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

struct Candidate {
  double rank;
  int32_t slot;  // where its prefix is
};

// Keeps the best `fewest` candidates, and others within `margin` of the best, up to `most` in all.
// If it starts exact, it keeps all until more than `most` have been offered in one frame.
class Shortlist {
 public:
  Shortlist(size_t fewest, size_t most, double margin, bool is_exact)
      : fewest_(fewest), most_(most), margin_(margin), is_exact_(is_exact) {}

  void Clear() {
    candidates_.clear();
    floor_ = best_ = kImpossible;
  }

  bool is_exact() const { return is_exact_; }
  size_t fewest() const { return fewest_; }
  double best() const { return best_; }

  // No candidate at or below this rank can be chosen.
  double floor() const { return floor_; }

  // The same, but for candidates that are wanted only if they come within the margin.
  double bar() const {
    return is_exact_ || candidates_.size() < fewest_ ? floor_ : std::max(floor_, best_ - margin_);
  }

  void Offer(double rank, int32_t slot) {
    if (!(rank > floor_)) return;
    Candidate& added = candidates_.emplace_back();
    added.rank = rank;
    added.slot = slot;
    best_ = std::max(best_, rank);
    if (candidates_.size() >= 2 * most_) Choose();
  }

  // Drops the candidates that can no longer be chosen.
  const std::vector<Candidate>& Choose() {
    is_exact_ &= candidates_.size() <= most_;
    if (is_exact_ || candidates_.size() <= fewest_) return candidates_;
    const double limit = best_ - margin_;
    size_t near = 0;
    for (Candidate& each : candidates_) {  // a partition without branches to mispredict
      const bool is_near = each.rank > limit;
      std::swap(each, candidates_[near]);
      near += is_near;
    }
    if (near >= most_) {
      KeepBest(most_, 0, near);
    } else if (near < fewest_) {
      KeepBest(fewest_, near, candidates_.size());
    } else {
      candidates_.resize(near);
      floor_ = std::max(floor_, limit);
    }
    return candidates_;
  }

 private:
  // The last candidate to keep is known to lie in [first, last).
  void KeepBest(size_t count, size_t first, size_t last) {
    const auto all = candidates_.begin();
    std::nth_element(all + first, all + (count - 1), all + last,
                     [](const Candidate& a, const Candidate& b) { return a.rank > b.rank; });
    candidates_.resize(count);
    floor_ = candidates_.back().rank;
  }

  size_t fewest_, most_;
  double margin_;
  bool is_exact_;
  std::vector<Candidate> candidates_;
  double floor_ = kImpossible, best_ = kImpossible;
};

}  // namespace decoder
