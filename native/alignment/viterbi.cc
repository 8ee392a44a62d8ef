#include "alignment/viterbi.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

namespace deepspeech::alignment {
namespace {

constexpr float kUnreachable = std::numeric_limits<float>::infinity();
constexpr float kDearest = 1e6f;     // stands for infinity and NaN, so that some path always exists
constexpr std::size_t kPadding = 2;  // unreachable states before the first

class Trellis {
 public:
  Trellis(const std::vector<std::int32_t>& labels, std::int32_t blank, std::int32_t edge)
      : columns_(2 * labels.size() + 1, blank),
        leaps_(columns_.size(), kUnreachable),
        emitted_(columns_.size()),
        next_(kPadding + columns_.size(), kUnreachable) {
    columns_.front() = columns_.back() = edge;
    for (std::size_t i = 0; i < labels.size(); ++i) {
      columns_[2 * i + 1] = labels[i];
      if (i && labels[i] != labels[i - 1]) leaps_[2 * i + 1] = 0;
    }
  }

  std::size_t states() const { return columns_.size(); }

  std::vector<float> before_first_frame() const {
    std::vector<float> totals(kPadding + states(), kUnreachable);
    totals[kPadding] = 0;
    return totals;
  }

  // `moves` receives how many states each state's best path has advanced by in this frame.
  void advance(const float* frame, std::vector<float>& totals, std::uint8_t* __restrict moves) {
    const std::size_t count = states();
    for (std::size_t s = 0; s < count; ++s) emitted_[s] = frame[columns_[s]];
    const float *from = totals.data(), *leaps = leaps_.data(), *emitted = emitted_.data();
    float* __restrict to = next_.data() + kPadding;
    for (std::size_t s = 0; s < count; ++s) {
      const float stay = from[s + 2], step = from[s + 1], leap = from[s] + leaps[s];
      const float near = std::min(stay, step);
      moves[s] = static_cast<std::uint8_t>(std::max(2 * (leap < near), 1 * (step < stay)));
      to[s] = std::min(near, leap) + std::min(kDearest, emitted[s]);
    }
    totals.swap(next_);
  }

 private:
  std::vector<std::int32_t> columns_;
  std::vector<float> leaps_;  // 0 where the blank before a state may be left out
  std::vector<float> emitted_, next_;
};

void require_columns(const Costs<float>& costs, const std::vector<std::int32_t>& labels,
                     std::int32_t blank, std::int32_t edge) {
  const auto is_column = [&](std::int32_t c) {
    return static_cast<std::size_t>(c) < costs.columns;
  };
  if (!is_column(blank) || !is_column(edge) ||
      !std::all_of(labels.begin(), labels.end(), is_column)) {
    throw std::invalid_argument("a label has no column");
  }
}

// Of the paths that have spelt just so many labels: in the last of them, or in the blank after it.
float total_after(const std::vector<float>& totals, std::size_t labels) {
  return std::min(totals[kPadding + 2 * labels - 1], totals[kPadding + 2 * labels]);
}

}  // namespace

std::vector<std::int32_t> best_path(const Costs<float>& costs,
                                    const std::vector<std::int32_t>& labels, std::int32_t blank,
                                    std::int32_t edge, std::size_t most_bytes) {
  require_columns(costs, labels, blank, edge);
  if (!costs.frames || costs.frames < labels.size()) return {};

  Trellis trellis(labels, blank, edge);
  const std::size_t states = trellis.states();
  const auto root = static_cast<std::size_t>(std::sqrt(costs.frames));
  const std::size_t block = std::min(std::max(most_bytes / states, root), costs.frames);
  std::vector<std::uint8_t> moves(block * states);
  std::vector<float> totals = trellis.before_first_frame();
  const auto run_block = [&](std::size_t first) {
    for (std::size_t t = first; t < std::min(first + block, costs.frames); ++t) {
      trellis.advance(costs[t], totals, &moves[(t - first) * states]);
    }
  };

  std::vector<std::vector<float>> checkpoints;
  for (std::size_t first = 0; first < costs.frames; first += block) {
    checkpoints.push_back(totals);
    run_block(first);
  }
  std::size_t state = states - 1;
  if (totals[kPadding + state - 1] < totals[kPadding + state]) --state;
  if (totals[kPadding + state] == kUnreachable) return {};

  std::vector<std::int32_t> path(costs.frames);
  for (std::size_t t = costs.frames; t-- > 0;) {
    if ((t + 1) % block == 0 && t + 1 < costs.frames) {
      totals = checkpoints[t / block];
      run_block(t + 1 - block);
    }
    path[t] = static_cast<std::int32_t>(state);
    state -= moves[t % block * states + state];
  }
  return path;
}

std::vector<float> detour_gains(const Costs<float>& costs, const std::vector<std::int32_t>& labels,
                                std::int32_t blank, std::int32_t edge,
                                const std::vector<std::int32_t>& places, float omission) {
  require_columns(costs, labels, blank, edge);
  if (places.empty()) return {};
  if (!std::is_sorted(places.begin(), places.end()) || places.front() < 0 ||
      static_cast<std::size_t>(places.back()) > labels.size()) {
    throw std::invalid_argument("the places must ascend within the labels");
  }
  const std::size_t count = places.size();
  Trellis forwards(labels, blank, edge), backwards({labels.rbegin(), labels.rend()}, blank, edge);
  std::vector<std::uint8_t> moves(forwards.states());

  // [frame, place]: the cost of the frames from this one on, resuming at this place or later.
  std::vector<float> resuming((costs.frames + 1) * count);
  std::vector<float> totals = backwards.before_first_frame();
  for (std::size_t t = costs.frames + 1; t-- > 0;) {
    if (t < costs.frames) backwards.advance(costs[t], totals, moves.data());
    float* row = &resuming[t * count];
    for (std::size_t p = count; p-- > 0;) {
      row[p] = total_after(totals, labels.size() - places[p]);
      if (p + 1 == count) continue;
      const auto omitted = static_cast<float>(places[p + 1] - places[p]);
      row[p] = std::min(row[p], row[p + 1] + omission * omitted);
    }
  }

  std::vector<float> leaving(count, kUnreachable), best(count, kUnreachable);
  totals = forwards.before_first_frame();
  for (std::size_t t = 0; t <= costs.frames; ++t) {
    if (t) forwards.advance(costs[t - 1], totals, moves.data());
    for (std::size_t p = 0; p < count; ++p) {
      leaving[p] = std::min(leaving[p], total_after(totals, places[p]));
      best[p] = std::min(best[p], leaving[p] + resuming[t * count + p]);
    }
  }
  for (float& cost : best) cost = total_after(totals, labels.size()) - cost;
  return best;
}

}  // namespace deepspeech::alignment
