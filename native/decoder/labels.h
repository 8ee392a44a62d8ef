// The alphabet, as the search sees it.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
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

inline double LogAdd(double a, double b) {
  if (a < b) std::swap(a, b);
  if (!(b - a > -17)) return a;  // too small to show in a float, or both impossible
  return a + std::log(1 + std::exp(static_cast<float>(b - a)));
}

// Extends the hash of a sequence by one item (the SplitMix64 finaliser).
inline uint64_t Chain(uint64_t hash, uint32_t item) {
  hash += (item + uint64_t{1}) * 0x9E3779B97F4A7C15;
  hash = (hash ^ (hash >> 30)) * 0xBF58476D1CE4E5B9;
  hash = (hash ^ (hash >> 27)) * 0x94D049BB133111EB;
  return hash ^ (hash >> 31);
}

}  // namespace decoder
