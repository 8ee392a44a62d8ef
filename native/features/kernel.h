// The feature pipeline, with one frame in each lane of a vector V.
//
// Lanes never mix, and every step is a plain IEEE operation in a fixed order. So a frame has the
// same bits whatever its neighbours, its lane and the instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "features/fft.h"
#include "features/plan.h"

namespace deepspeech::features {

// Calls use(i, column i) for `count` columns of rows that lie `stride` apart.
// Lanes beyond the last row repeat it.
template <class V, class Use>
void read_columns(const float* first, std::size_t stride, std::size_t rows, std::size_t count,
                  Use use) {
  const float* row[V::kLanes];
  for (std::size_t lane = 0; lane < V::kLanes; ++lane) {
    row[lane] = first + stride * (lane < rows ? lane : rows - 1);
  }
  std::size_t i = 0;
  for (; i + V::kLanes <= count; i += V::kLanes) {
    V block[V::kLanes];
    V::load_transposed(row, i, block);
    for (std::size_t j = 0; j < V::kLanes; ++j) use(i + j, block[j]);
  }
  for (; i < count; ++i) {
    float column[V::kLanes];
    for (std::size_t lane = 0; lane < V::kLanes; ++lane) column[lane] = row[lane][i];
    use(i, V::load(column));
  }
}

template <class V>
void write_rows(const V* columns, std::size_t count, std::size_t rows, float* output) {
  for (std::size_t i = 0; i < count; ++i) {
    float column[V::kLanes];
    columns[i].store(column);
    for (std::size_t lane = 0; lane < rows; ++lane) output[lane * count + i] = column[lane];
  }
}

// ln of positive normal numbers. With m in [sqrt(1/2), sqrt(2)) and s = (m - 1) / (m + 1),
// ln m = 2 (s + s^3 / 3 + s^5 / 5 + ...), and five terms reach float precision.
template <class V>
V logarithm(V x) {
  V mantissa, exponent;
  x.split(mantissa, exponent);
  const V one = V::all(1.0f), s = (mantissa - one) / (mantissa + one), square = s * s;
  V series = V::all(2.0f / 9);
  for (int power = 7; power > 0; power -= 2) {
    series = series * square + V::all(2.0f / static_cast<float>(power));
  }
  return exponent * V::all(0.693147181f) + s * series;
}

template <class V>
void log_band_energies(const Plan& plan, V* spectrum, V* bands) {
  if (plan.filter_magnitude) {
    for (V* bin = spectrum; bin < spectrum + plan.bins; ++bin) *bin = bin->sqrt();
  }
  const float* weight = plan.filter_weights;
  for (std::size_t band = 0; band < plan.bands; ++band) {
    const Filter filter = plan.filters[band];
    V energy = V::all(0.0f);
    for (std::size_t i = 0; i < filter.bins; ++i) {
      energy = energy + spectrum[filter.first_bin + i] * V::all(*weight++);
    }
    bands[band] = energy;
  }
  const V floor = V::all(plan.energy_floor);
  for (V* band = bands; band < bands + plan.bands; ++band) {
    // The second term keeps a NaN or an infinity from turning into a plausible number.
    *band = logarithm(band->at_least(floor)) + *band * V::all(0.0f);
  }
}

template <class V>
void cosine_transform(const Plan& plan, const V* bands, V* cepstrum) {
  constexpr std::size_t kAtOnce = kCoefficients / 2;  // as many sums as fit in registers
  for (std::size_t first = 0; first < kCoefficients; first += kAtOnce) {
    V sums[kAtOnce];
    for (V& sum : sums) sum = V::all(0.0f);
    for (std::size_t band = 0; band < plan.bands; ++band) {
      const float* const cosines = plan.dct + band * kCoefficients + first;
      for (std::size_t i = 0; i < kAtOnce; ++i)
        sums[i] = sums[i] + bands[band] * V::all(cosines[i]);
    }
    for (std::size_t i = 0; i < kAtOnce; ++i) cepstrum[first + i] = sums[i];
  }
}

template <class V>
void run(const Plan& plan, Route route, const float* input, std::size_t frames, float* output,
         ScratchCell* scratch) {
  static_assert(sizeof(V) <= sizeof(ScratchCell) && alignof(V) <= alignof(ScratchCell));
  V* const signal = reinterpret_cast<V*>(scratch);
  V* const power = signal + plan.fft_size;
  V* const bands = power + plan.bins;
  V* const cepstrum = bands + plan.bands;
  const float* const hann = plan.hann;

  for (std::size_t frame = 0; frame < frames; frame += V::kLanes) {
    const std::size_t rows = frames - frame < V::kLanes ? frames - frame : V::kLanes;
    if (route == Route::kPowerToFeatures) {
      read_columns<V>(input + frame * plan.bins, plan.bins, rows, plan.bins,
                      [=](std::size_t i, V column) { power[i] = column; });
    } else {
      read_columns<V>(input + frame * plan.step, plan.step, rows, plan.window,
                      [=](std::size_t i, V column) { signal[i] = column * V::all(hann[i]); });
      for (std::size_t i = plan.window; i < plan.fft_size; ++i) signal[i] = V::all(0.0f);
      power_spectrum(plan, signal, power);
    }
    if (route == Route::kSamplesToPower) {
      write_rows(power, plan.bins, rows, output + frame * plan.bins);
      continue;
    }
    log_band_energies(plan, power, bands);
    if (plan.dct) cosine_transform(plan, bands, cepstrum);
    write_rows(plan.dct ? cepstrum : bands, plan.width, rows, output + frame * plan.width);
  }
}

// For V::split. Subtracting the bits of sqrt(1/2) from a float's leaves, above the mantissa, the
// power of two that brings it into [sqrt(1/2), sqrt(2)).
constexpr std::int32_t kRootHalfBits = 0x3f3504f3;
constexpr std::int32_t kMantissaBits = 23;
constexpr std::int32_t kMantissaMask = (1 << kMantissaBits) - 1;

}  // namespace deepspeech::features
