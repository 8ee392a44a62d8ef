// The search's input.
#pragma once

#include <cstddef>

namespace decoder {

// Row-major [count, classes] log-probabilities or logits, with the blank last. Not owned.
struct Frames {
  const float* values;
  size_t count;
  size_t classes;

  const float* row(size_t frame) const { return values + frame * classes; }
};

// Throws std::invalid_argument for NaN, +infinity, an impossible frame or plain probabilities.
void Check(const Frames& frames);

// The log-softmax and softmax of one checked frame. No logarithm is below ln FLT_MIN, so some path
// always exists.
void Normalise(const float* frame, size_t classes, float* log_probs, float* probs);

}  // namespace decoder
