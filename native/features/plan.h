// What a kernel needs, as plain data. Kernels are compiled for several instruction sets, so they
// must share no inline function: the linker might keep the copy that this CPU cannot run.
#pragma once

#include <cstddef>
#include <cstdint>

namespace deepspeech::features {

struct Twiddle {
  float re, im;
};

// A filter's non-zero weights, which follow the previous filter's in Plan::filter_weights.
struct Filter {
  std::size_t first_bin, bins;
};

constexpr std::size_t kCoefficients = 26;

struct Plan {
  std::size_t window, step, fft_size, bins, bands;
  std::size_t width;  // values in a frame of features
  bool filter_magnitude;
  float energy_floor;
  const float* hann;              // [window]
  const Twiddle* twiddles;        // [fft_size]: exp(-2 pi i k / fft_size)
  const std::uint32_t* reversed;  // [fft_size / 2]: bit-reversed indices
  const Filter* filters;          // [bands]
  const float* filter_weights;
  const float* dct;  // [bands, kCoefficients], or null to keep the log energies
};

enum class Route { kSamplesToPower, kPowerToFeatures, kSamplesToFeatures };

constexpr std::size_t kMostLanes = 8;

struct alignas(kMostLanes * sizeof(float)) ScratchCell {
  float lanes[kMostLanes];
};

// `scratch` has fft_size + bins + bands + width cells.
using Kernel = void(const Plan& plan, Route route, const float* input, std::size_t frames,
                    float* output, ScratchCell* scratch);

Kernel run_portable;
Kernel run_avx2;

}  // namespace deepspeech::features
