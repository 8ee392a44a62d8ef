#include "decoder/frames.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>

namespace decoder {
namespace {

constexpr float kLowestLogProb = -87.3f;
constexpr float kLowestProb = 1e-30f;  // far enough from denormals, which are slow
constexpr float kInfinity = std::numeric_limits<float>::infinity();

const char* Fault(const float* frame, size_t classes) {
  float lowest = kInfinity, highest = -kInfinity, sum = 0;
  for (size_t label = 0; label < classes; ++label) {
    if (!(frame[label] < kInfinity)) {
      return "holds NaN or infinity. The model may have diverged: use an earlier checkpoint.";
    }
    lowest = std::min(lowest, frame[label]);
    highest = std::max(highest, frame[label]);
    sum += frame[label];
  }
  if (highest == -kInfinity) return "gives every label a probability of 0. Check its source.";
  if (lowest >= 0 && std::abs(sum - 1) < 2e-3f) return "holds probabilities. Pass their logarithm.";
  return nullptr;
}

}  // namespace

void Check(const Frames& frames) {
  for (size_t frame = 0; frame < frames.count; ++frame) {
    if (const char* fault = Fault(frames.row(frame), frames.classes)) {
      throw std::invalid_argument("Frame " + std::to_string(frame) + " of log_probs " + fault);
    }
  }
}

void Normalise(const float* frame, size_t classes, float* log_probs, float* probs) {
  const float highest = *std::max_element(frame, frame + classes);
  double sum = 0;
  for (size_t label = 0; label < classes; ++label) {
    log_probs[label] = std::max(frame[label] - highest, kLowestLogProb);
    sum += probs[label] = std::exp(log_probs[label]);
  }
  const auto log_sum = static_cast<float>(std::log(sum)), scale = static_cast<float>(1 / sum);
  for (size_t label = 0; label < classes; ++label) {
    log_probs[label] -= log_sum;
    probs[label] = std::max(probs[label], kLowestProb) * scale;
  }
}

}  // namespace decoder
