#include "alignment/forward_backward.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>

namespace deepspeech::alignment {
namespace {

using std::size_t;
using Labels = std::vector<std::int32_t>;

constexpr float kNever = -1e30f;  // finite, so that differences are numbers
constexpr size_t kFramesPerRescaling = 8;

// These have no branches or calls, so that compilers vectorise their loops. A NaN stays one.

inline float at_least(float value, float floor) { return value < floor ? floor : value; }

// For x up to about 0. Adding kRounder leaves the nearest integer in a float's lowest bits.
inline float exponential(float x) {
  constexpr float kRounder = 12582912.0f;
  x = at_least(x, -40.0f);
  const float rounded = x * 1.44269504f + kRounder, rest = x - (rounded - kRounder) * 0.693147181f;
  float series = 1.0f / 720;
  for (const float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * rest + term;
  }
  std::uint32_t bits;
  std::memcpy(&bits, &rounded, sizeof bits);
  bits = (bits + 127) << 23;
  float power_of_two;
  std::memcpy(&power_of_two, &bits, sizeof bits);
  return series * power_of_two;
}

// ln(e^a + e^b), by ln(1 + x) = 2 (s + s^3 / 3 + ...) with s = x / (2 + x).
inline float log_add(float a, float b) {
  const float x = exponential(-std::fabs(a - b)), s = x / (2 + x);
  float series = 2.0f / 13;
  for (const float term : {2.0f / 11, 2.0f / 9, 2.0f / 7, 0.4f, 2.0f / 3, 2.0f}) {
    series = series * (s * s) + term;
  }
  return at_least(a, b) + s * series;
}

// Returns the logarithm of the sum. Calls visit(frame, arriving, emitted, offset), where for each
// label `arriving + offset` is that of the paths that reach it, and `emitted` the frame's own term.
template <class Visit>
double sweep(const Costs<float>& log_probs, const Labels& labels, Visit visit) {
  const size_t count = labels.size();
  // Blank i comes before label i, whose value is at i + 1.
  std::vector<float> blank(count + 1, kNever), label(count + 1, kNever), joined(count + 1);
  std::vector<float> arriving(count), emitted(count);
  std::vector<std::int32_t> is_repeat(count);
  for (size_t i = 1; i < count; ++i) is_repeat[i] = labels[i] == labels[i - 1];
  blank[0] = 0;
  double offset = 0;  // keeps the floats small, and so precise, however long the clip

  for (size_t frame = 0; frame < log_probs.frames; ++frame) {
    const float* const row = log_probs[frame];
    for (size_t i = 0; i < count; ++i) emitted[i] = at_least(row[labels[i]], kNever);
    for (size_t i = 0; i <= count; ++i) joined[i] = log_add(blank[i], label[i]);
    for (size_t i = 0; i < count; ++i) {
      const float after_blank = blank[i], after_either = joined[i];
      arriving[i] = log_add(label[i + 1], is_repeat[i] ? after_blank : after_either);
    }
    visit(frame, arriving, emitted, offset);
    const float peak =
        frame % kFramesPerRescaling ? 0 : *std::max_element(joined.begin(), joined.end());
    const float silent = at_least(row[log_probs.columns - 1], kNever);
    for (size_t i = 0; i <= count; ++i) blank[i] = joined[i] - peak + silent;
    for (size_t i = 0; i < count; ++i) label[i + 1] = arriving[i] - peak + emitted[i];
    offset += peak;
  }
  const double total = offset + log_add(blank[count], label[count]);
  return total < kNever / 2 ? -std::numeric_limits<double>::infinity() : total;
}

}  // namespace

double ctc_loss(const Costs<float>& log_probs, const Labels& labels, float* shares) {
  const size_t frames = log_probs.frames, columns = log_probs.columns, count = labels.size();
  const auto is_label = [=](std::int32_t n) { return n >= 0 && size_t(n) + 1 < columns; };
  if (!columns || !std::all_of(labels.begin(), labels.end(), is_label)) {
    throw std::invalid_argument("a label has no column before the blank's");
  }
  if (!shares || !frames) return -sweep(log_probs, labels, [](auto&&...) {});

  std::vector<float> leaving(frames * count);  // of the paths from each label to the end
  std::vector<double> offsets(frames);
  const Costs<float> backwards{log_probs[frames - 1], frames, columns, -log_probs.stride};
  const auto keep = [&](size_t from_end, const auto& arriving, const auto&, double offset) {
    const size_t frame = frames - 1 - from_end;
    std::reverse_copy(arriving.begin(), arriving.end(), leaving.data() + frame * count);
    offsets[frame] = offset;
  };
  const double total = sweep(backwards, Labels(labels.rbegin(), labels.rend()), keep);
  std::fill_n(shares, frames * columns, std::isfinite(total) ? 0.0f : std::nanf(""));
  if (!std::isfinite(total)) return -total;

  const auto share = [&](size_t frame, const auto& arriving, const auto& emitted, double offset) {
    float *const found = leaving.data() + frame * count, *const row = shares + frame * columns;
    const auto scale = static_cast<float>(offset + offsets[frame] - total);
    for (size_t i = 0; i < count; ++i) {
      const float log_share = arriving[i] + emitted[i] + found[i] + scale;
      found[i] = exponential(-at_least(-log_share, 0));
    }
    float spoken = 0;
    for (size_t i = 0; i < count; ++i) {
      row[labels[i]] += found[i];
      spoken += found[i];
    }
    row[columns - 1] = 1 - spoken;
  };
  sweep(log_probs, labels, share);
  return -total;
}

}  // namespace deepspeech::alignment
