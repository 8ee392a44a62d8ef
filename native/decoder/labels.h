// The alphabet, as the search sees it.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

namespace decoder {

using Label = int32_t;
constexpr Label kNoLabel = -1;

struct Labels {
  std::vector<std::string> bytes;  // what each label adds to UTF-8 text
  Label space = kNoLabel;

  Label blank() const { return static_cast<Label>(bytes.size()); }
  size_t classes() const { return bytes.size() + 1; }
};

inline bool IsContinuationByte(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

// ln(1 + exp(-gap)), to a float's precision, by a parabola through the nearest step.
class LogAddTable {
 public:
  LogAddTable() {
    for (int i = 0; i < kWidest * kSteps; ++i) {
      const double small = std::exp(-1.0 * i / kSteps), share = small / (1 + small);
      steps_[i] = {std::log1p(small), static_cast<float>(-share),
                   static_cast<float>(share * (1 - share) / 2)};
    }
  }

  double operator()(double gap) const {
    gap = gap < kWidest ? gap : kWidest;  // so too for NaN, where both are impossible
    const auto nearest = static_cast<int>(gap * kSteps + 0.5);
    const double rest = gap - nearest * (1.0 / kSteps);
    const Step& step = steps_[nearest];
    return step.value + rest * (step.slope + rest * step.bend);
  }

 private:
  struct Step {
    double value;
    float slope, bend;
  };
  static constexpr int kWidest = 17, kSteps = 32;  // no float would show a wider gap
  std::array<Step, kWidest * kSteps + 1> steps_{};
};

inline const LogAddTable kLogAddTable;

inline double LogAdd(double a, double b) { return std::max(a, b) + kLogAddTable(std::abs(a - b)); }

// Extends the hash of a sequence by one item (the SplitMix64 finaliser).
inline uint64_t Chain(uint64_t hash, uint32_t item) {
  hash += (item + uint64_t{1}) * 0x9E3779B97F4A7C15;
  hash = (hash ^ (hash >> 30)) * 0xBF58476D1CE4E5B9;
  hash = (hash ^ (hash >> 27)) * 0x94D049BB133111EB;
  return hash ^ (hash >> 31);
}

}  // namespace decoder
