// What readers, writers and the estimator agree on.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string_view>

#include "ngram/bits.h"

namespace ngram {

using WordId = uint32_t;

inline constexpr int kMaxOrder = 6;
// A character LM is only estimated in memory, stored and listed, so it may go further.
inline constexpr int kMaxStoredOrder = 12;
inline constexpr WordId kUnknown = 0;
inline constexpr std::string_view kUnknownText = "<unk>";
inline constexpr std::string_view kBeginText = "<s>";
inline constexpr std::string_view kEndText = "</s>";
// A character model has the space as a word. Text formats, which split at spaces, spell it so.
inline constexpr std::string_view kSpaceText = "<space>";

// Stands for probability zero, in log10, so that sums of scores stay finite.
inline constexpr float kImpossible = -100.0f;

// A back-off of -0.0, as against 0.0, says that no longer n-gram starts with this one.
inline constexpr float kNeverContext = -0.0f;
inline bool IsContext(float backoff) { return BitsOf(backoff) != kSignBit; }

// The input is not what it claims to be. The message is a clause that says how.
struct FormatError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Receives a long output piece by piece.
using Sink = std::function<void(std::string_view)>;

// Austin Appleby's MurmurHash64A with seed 0: binary models store these in place of words.
inline uint64_t HashWord(std::string_view word) {
  constexpr uint64_t kFactor = 0xc6a4a7935bd1e995u;
  const auto fold = [](uint64_t value) { return value ^ value >> 47; };
  uint64_t hash = word.size() * kFactor;
  for (; word.size() >= 8; word.remove_prefix(8)) {
    hash = (hash ^ fold(Load<uint64_t>(word.data()) * kFactor) * kFactor) * kFactor;
  }
  if (!word.empty()) {
    for (size_t i = 0; i < word.size(); ++i)
      hash ^= uint64_t{static_cast<uint8_t>(word[i])} << 8 * i;
    hash *= kFactor;
  }
  return fold(fold(hash) * kFactor);
}

}  // namespace ngram
