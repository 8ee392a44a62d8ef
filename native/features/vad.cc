#include "features/vad.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

namespace deepspeech::features::vad {
namespace {

using std::size_t;

// The bands that loudness is measured in: above hum, and on any telephone.
constexpr size_t kFirstVoiceBand = 1, kVoiceBandsEnd = 10;
constexpr float kLowestFloor = 3e-13f;  // power per hertz; 16-bit audio's rounding noise is 1e-14
constexpr float kDeepestFloor = 1e-5f;  // of the highest band's: its leakage, and a codec's errors

// In dB. A band is active so far above its floor: by the greater of a margin, and a multiple of its
// background's flicker from frame to frame, which is larger for narrow noise than for wide.
constexpr float kMargin = 3.0f, kPerFlicker = 2.2f;
// The notes of a chord beat, and so swell further than that. They do it without a voice's flicker.
constexpr float kBeatMargin = 10.0f, kBeatFlicker = 0.7f;
constexpr float kLoud = 5.0f, kClear = 25.0f;  // above the floor, on the bands' average
// The lowest level of a short sound lies less far below its mean, so margins shrink with its
// length.
constexpr float kShortExponent = 0.2f;

// Evidence is a band's mean power over its threshold, so 1 is activity.
constexpr float kCeiling = 1.6f;  // one frame counts for no more, so that a click is not activity
constexpr float kHint = 0.9f;     // enough, near other activity

// In frames.
constexpr size_t kSmoothing = 11, kLoudnessSmoothing = 3, kFlickerSmoothing = 49;
constexpr size_t kNear = 50, kHangover = 5;

constexpr auto plus = [](float a, float b) { return a + b; };
constexpr auto lower = [](float a, float b) { return a < b ? a : b; };
constexpr auto higher = [](float a, float b) { return a > b ? a : b; };

float ratio_of(float decibels) { return std::pow(10.0f, decibels / 10); }

// [frames, columns]
struct Table {
  Values values;
  size_t columns;

  size_t frames() const { return values.size() / columns; }
  float* row(size_t frame) { return values.data() + frame * columns; }
  const float* row(size_t frame) const { return values.data() + frame * columns; }

  // Each row takes in the one so many frames on, and those that have none go.
  template <typename Combine>
  void fold(size_t distance, Combine combine) {
    const size_t offset = distance * columns, size = values.size() - offset;
    float* data = values.data();
    for (size_t i = 0; i < size; ++i) data[i] = combine(data[i], data[i + offset]);
    values.resize(size);
  }
};

// Of each `width` rows. By doubling, as a running sum would lose quiet frames after loud ones.
Table sliding_sum(const Table& table, size_t width) {
  if (width == 1) return table;
  Table sums = sliding_sum(table, width / 2);
  sums.fold(width / 2, plus);
  if (width % 2) {
    sums.values.resize(sums.values.size() - table.columns);
    std::transform(sums.values.begin(), sums.values.end(), table.row(width - 1),
                   sums.values.begin(), plus);
  }
  return sums;
}

template <typename Extreme>
void slide(Table& table, size_t width, Extreme extreme) {
  for (size_t covered = 1; covered < width;) {
    const size_t step = std::min(covered, width - covered);
    table.fold(step, extreme);
    covered += step;
  }
}

// A centred running mean, which keeps its first and last whole value to the ends.
Table smoothed(const Table& table, size_t width) {
  width = std::min(width, table.frames());
  const Table sums = sliding_sum(table, width);
  Table means{Values(table.values.size()), table.columns};
  const size_t first = width / 2, last = first + sums.frames() - 1;
  std::transform(sums.values.begin(), sums.values.end(), means.row(first),
                 [count = static_cast<float>(width)](float sum) { return sum / count; });
  for (size_t t = 0; t < first; ++t) std::copy_n(means.row(first), means.columns, means.row(t));
  for (size_t t = last + 1, end = means.frames(); t < end; ++t) {
    std::copy_n(means.row(last), means.columns, means.row(t));
  }
  return means;
}

// The highest level that holds through some `width` frames around each one. This morphological
// opening follows a fan that is switched on or off, and no syllable. One row stands for all.
Table background(const Table& table, size_t smoothing, size_t width, bool is_live) {
  const size_t frames = table.frames(), columns = table.columns;
  smoothing = std::min(smoothing, frames);
  if (is_live || width >= frames) {
    const size_t first = frames - std::min(frames, width + smoothing);
    Table sums = sliding_sum({Values(table.row(first), table.row(frames)), columns}, smoothing);
    for (size_t t = 1, end = sums.frames(); t < end; ++t) {
      std::transform(sums.row(0), sums.row(1), sums.row(t), sums.row(0), lower);
    }
    sums.values.resize(columns);
    for (float& sum : sums.values) sum /= static_cast<float>(smoothing);
    return sums;
  }
  Table lowest = smoothed(table, smoothing);
  slide(lowest, width, lower);
  lowest.values.insert(lowest.values.begin(), (width - 1) * columns, 0.0f);
  lowest.values.insert(lowest.values.end(), (width - 1) * columns, 0.0f);
  slide(lowest, width, higher);
  return lowest;
}

// The second difference of each band's level, in dB.
Table flicker_of(const Table& powers) {
  const size_t bands = powers.columns, size = powers.values.size();
  const float decibels = 10 / std::log(10.0f);
  const float* p = powers.values.data();
  Table flicker{Values(size), bands};
  float* f = flicker.values.data();
  for (size_t i = bands; i < size - bands; ++i) f[i] = p[i + bands] / p[i] * (p[i - bands] / p[i]);
  for (size_t i = bands; i < size - bands; ++i) f[i] = decibels * std::abs(std::log(f[i]));
  std::copy_n(f + bands, bands, f);
  std::copy_n(f + size - 2 * bands, bands, f + size - bands);
  return flicker;
}

// Multiples of the floor, from the background's flicker. That changes seldom.
void to_thresholds(Table& flicker, float scale) {
  Values last(flicker.columns, -1.0f), threshold(flicker.columns);
  for (size_t t = 0, end = flicker.frames(); t < end; ++t) {
    float* row = flicker.row(t);
    for (size_t b = 0; b < flicker.columns; ++b) {
      if (std::exchange(last[b], row[b]) != row[b]) {
        threshold[b] = ratio_of(scale * higher(kMargin, kPerFlicker * row[b]));
      }
      row[b] = threshold[b];
    }
  }
}

float row_max(const Table& table, size_t frame) {
  return std::accumulate(table.row(frame), table.row(frame + 1), 0.0f, higher);
}

template <typename Test>
Mask where(size_t frames, Test test) {
  Mask mask(frames);
  for (size_t t = 0; t < frames; ++t) mask[t] = test(t);
  return mask;
}

Mask widened(const Mask& mask, size_t reach) {
  Mask wide(mask.size());
  size_t filled = 0;
  for (size_t t = 0; t < mask.size(); ++t) {
    if (!mask[t]) continue;
    filled = std::max(filled, t - std::min(t, reach));
    for (const size_t end = std::min(t + reach + 1, mask.size()); filled < end;) wide[filled++] = 1;
  }
  return wide;
}

// With its gaps of up to that length filled.
Mask bridged(Mask mask, size_t longest) {
  size_t gap = 0;  // where it starts; 0 before the first frame that is set
  for (size_t t = 0; t < mask.size(); ++t) {
    if (!mask[t]) continue;
    if (gap && t - gap <= longest) std::fill(mask.data() + gap, mask.data() + t, std::uint8_t{1});
    gap = t + 1;
  }
  return mask;
}

// Each frame's evidence, and its loudness.
std::pair<Values, Values> measure(const Table& powers, bool is_live, size_t floor_frames) {
  const size_t frames = powers.frames(), bands = powers.columns;
  const float length = static_cast<float>(frames) / static_cast<float>(kFloorFrames);
  const float scale = std::pow(lower(length, 1), kShortExponent);
  const float loud = ratio_of(scale * kLoud), beat = ratio_of(kBeatMargin);

  Table floor = background(powers, kSmoothing, floor_frames, is_live);
  for (size_t t = 0, end = floor.frames(); t < end; ++t) {
    const float deepest = kDeepestFloor * row_max(floor, t);
    for (size_t b = 0; b < bands; ++b) floor.row(t)[b] = higher(floor.row(t)[b], deepest);
  }
  const Table flicker = flicker_of(powers), recent_flicker = smoothed(flicker, kSmoothing);
  Table thresholds = background(flicker, kFlickerSmoothing, floor_frames, is_live);
  to_thresholds(thresholds, scale);

  const size_t voice_end = std::min(kVoiceBandsEnd, bands), stride = floor.frames() > 1;
  Table excess{Values(frames * (bands + 1)), bands + 1}, loudness{Values(frames), 1};
  for (size_t t = 0; t < frames; ++t) {
    const float *power = powers.row(t), *flickers = recent_flicker.row(t);
    const float *floors = floor.row(t * stride), *usual = thresholds.row(t * stride);
    float* row = excess.row(t);
    for (size_t b = 0; b < bands; ++b) row[b] = power[b] / floors[b];
    loudness.values[t] = std::accumulate(row + kFirstVoiceBand, row + voice_end, 0.0f) /
                         static_cast<float>(voice_end - kFirstVoiceBand);
    for (size_t b = 0; b < bands; ++b) {
      const float threshold = usual[b];
      row[b] /= flickers[b] < kBeatFlicker ? beat : threshold;
    }
    // Unbroken speech shows no background's flicker, so what is loud in all bands counts as well.
    row[bands] = loudness.values[t] / loud;
  }
  for (float& value : excess.values) value = lower(value, kCeiling);
  excess = smoothed(excess, kSmoothing);
  Values evidence(frames);
  for (size_t t = 0; t < frames; ++t) evidence[t] = row_max(excess, t);
  return {std::move(evidence), smoothed(loudness, kLoudnessSmoothing).values};
}

}  // namespace

Values band_powers(const Extractor& extractor, const float* samples, size_t sample_count,
                   const std::vector<size_t>& edges, const Values& scales) {
  constexpr size_t kBlock = 16;  // frames, whose spectra stay in the cache
  const size_t frames = extractor.frames_in(sample_count) / 2, bins = extractor.bins();
  Values powers, spectra(2 * std::min(kBlock, frames) * bins);
  powers.reserve(frames * scales.size());
  for (size_t first = 0; first < frames; first += kBlock) {
    const size_t count = std::min(kBlock, frames - first);
    extractor.run(Route::kSamplesToPower, samples + 2 * first * extractor.step(), 2 * count,
                  spectra.data());
    for (size_t t = 0; t < count; ++t) {
      float* both = spectra.data() + 2 * t * bins;
      std::transform(both, both + bins, both + bins, both, plus);
      for (size_t b = 0; b < scales.size(); ++b) {
        const float sum = std::reduce(both + edges[b], both + edges[b + 1]);
        powers.push_back(higher(sum * scales[b], kLowestFloor));
      }
    }
  }
  return powers;
}

Activity detect(const float* powers, size_t frames, size_t bands, bool is_live,
                size_t floor_frames) {
  const Table table{Values(powers, powers + frames * bands), bands};
  if (frames < (is_live ? 3 : kShortestSteady)) {
    const Mask is_sound =
        where(frames, [&](size_t t) { return !is_live && row_max(table, t) > 10 * kLowestFloor; });
    return {is_sound, is_sound, Values(frames, 1.0f)};
  }
  Values evidence, loudness;
  std::tie(evidence, loudness) = measure(table, is_live, floor_frames);
  const float loud = ratio_of(kLoud), clear = ratio_of(kClear);

  const Mask near_evidence =
      widened(where(frames, [&](size_t t) { return evidence[t] > 1; }), kNear);
  const Mask active =
      where(frames, [&](size_t t) { return evidence[t] > kHint && near_evidence[t]; });
  // Beside clear speech, a faint sound is a breath or an echo. Elsewhere it may be all that shows
  // of speech in noise, whose weaker sounds lie hidden around and between.
  const Mask near_clear =
      widened(where(frames, [&](size_t t) { return active[t] && loudness[t] > clear; }), kNear);
  const Mask faint = where(frames, [&](size_t t) { return active[t] && !near_clear[t]; });
  const Mask near_active = widened(active, kSmoothing / 2), near_faint = widened(faint, kHangover);
  const Mask between_faint = bridged(faint, kNear);
  return {
      where(frames, [&](size_t t) { return active[t] || between_faint[t]; }),
      where(frames,
            [&](size_t t) { return (loudness[t] > loud && near_active[t]) || near_faint[t]; }),
      std::move(loudness),
  };
}

}  // namespace deepspeech::features::vad
