#include "ngram/quantiser.h"

#include <algorithm>
#include <cmath>

namespace ngram {
namespace {

constexpr int kLloydRounds = 20;

// The distinct values, ascending, with running totals of all the values before each.
struct Histogram {
  std::vector<float> values;
  std::vector<double> counts{0};
  std::vector<double> sums{0};
};

Histogram Tally(std::vector<float> values) {
  std::sort(values.begin(), values.end());
  Histogram histogram;
  for (size_t begin = 0, end = 0; begin < values.size(); begin = end) {
    while (end < values.size() && values[end] == values[begin]) ++end;
    histogram.values.push_back(values[begin]);
    histogram.counts.push_back(static_cast<double>(end));
    histogram.sums.push_back(histogram.sums.back() + double{values[begin]} * (end - begin));
  }
  return histogram;
}

// Centres with a density in proportion to the cube root of the values' own, which is the best
// there is for many bins (Panter and Dite, 1951). Bins of equal population starve the tails.
std::vector<float> CompandedCentres(const Histogram& histogram, size_t bins) {
  const std::vector<float>& values = histogram.values;
  const size_t last = values.size() - 1;
  std::vector<double> shares(values.size());
  double remaining = 0;
  for (size_t i = 0; i <= last; ++i) {
    const double width = double{values[std::min(i + 1, last)]} - values[i ? i - 1 : 0];
    shares[i] = std::cbrt((histogram.counts[i + 1] - histogram.counts[i]) * width * width);
    remaining += shares[i];
  }
  std::vector<float> centres;
  for (size_t i = 0; i <= last && centres.size() < bins;) {
    const double quota = remaining / static_cast<double>(bins - centres.size());
    const size_t first = i;
    double taken = shares[i++];
    while (i <= last && taken + shares[i] / 2 < quota) taken += shares[i++];
    centres.push_back(values[(first + i) / 2]);
    remaining -= taken;
  }
  return centres;
}

// One round of Lloyd's algorithm: each centre moves to the mean of the values nearest to it.
void MoveToMeans(const Histogram& histogram, std::vector<float>& centres) {
  const std::vector<float>& values = histogram.values;
  size_t begin = 0;
  for (size_t i = 0; i < centres.size(); ++i) {
    const double edge =
        i + 1 < centres.size() ? (double{centres[i]} + centres[i + 1]) / 2 : HUGE_VAL;
    const size_t end =
        std::upper_bound(values.begin() + begin, values.end(), edge) - values.begin();
    if (end == begin) continue;
    const double mean = (histogram.sums[end] - histogram.sums[begin]) /
                        (histogram.counts[end] - histogram.counts[begin]);
    centres[i] = std::clamp(static_cast<float>(mean), values[begin], values[end - 1]);
    begin = end;
  }
}

}  // namespace

std::vector<float> ChooseCentres(std::vector<float> values, size_t bins) {
  if (values.empty()) return {0};
  const Histogram histogram = Tally(std::move(values));
  if (histogram.values.size() <= bins) return histogram.values;
  std::vector<float> centres = CompandedCentres(histogram, bins);
  for (int round = 0; round < kLloydRounds; ++round) MoveToMeans(histogram, centres);
  return centres;
}

uint32_t NearestCentre(const std::vector<float>& centres, float value) {
  size_t below = 0;  // written without branches, which would be mispredicted half the time
  for (size_t count = centres.size(); count > 1; count -= count / 2) {
    below += centres[below + count / 2] <= value ? count / 2 : 0;
  }
  const size_t above = std::min(below + 1, centres.size() - 1);
  return static_cast<uint32_t>(centres[above] - value < value - centres[below] ? above : below);
}

}  // namespace ngram
