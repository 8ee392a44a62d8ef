#include "features/extractor.h"

#include <cmath>
#include <memory>
#include <stdexcept>

#if defined(WITH_AVX2) && defined(_MSC_VER)
#include <immintrin.h>
#include <intrin.h>
#endif

namespace deepspeech::features {
namespace {

constexpr double kPi = 3.14159265358979323846;
constexpr std::size_t kLongestWindow = std::size_t{1} << 20;

Kernel* fastest_kernel() {
#if defined(WITH_AVX2) && defined(_MSC_VER)
  int basic[4], extended[4];
  __cpuid(basic, 1);
  __cpuidex(extended, 7, 0);
  const bool system_saves_registers = (basic[2] >> 27 & 1) && (_xgetbv(0) & 6) == 6;
  if (system_saves_registers && (extended[1] >> 5 & 1)) return run_avx2;
#elif defined(WITH_AVX2)
  if (__builtin_cpu_supports("avx2")) return run_avx2;
#endif
  return run_portable;
}

double turn(double part, std::size_t whole) { return 2 * kPi * part / static_cast<double>(whole); }

std::vector<float> periodic_hann(std::size_t size) {
  std::vector<float> window(size);
  for (std::uint32_t i = 0; i < size; ++i) {
    window[i] = static_cast<float>(0.5 - 0.5 * std::cos(turn(i, size)));
  }
  return window;
}

std::vector<Twiddle> roots_of_unity(std::size_t size) {
  std::vector<Twiddle> roots(size);
  for (std::uint32_t k = 0; k < size; ++k) {
    const double angle = -turn(k, size);
    roots[k] = {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))};
  }
  return roots;
}

std::vector<std::uint32_t> bit_reversal(std::size_t size) {
  std::vector<std::uint32_t> reversed(size);
  for (std::size_t i = 1; i < size; ++i) {
    reversed[i] = reversed[i / 2] / 2 + static_cast<std::uint32_t>(i % 2 * size / 2);
  }
  return reversed;
}

// DCT-II as [bands, width]. As in TensorFlow, the first coefficient is scaled like the rest.
std::vector<float> cosine_table(std::size_t bands, std::size_t width) {
  const double scale = std::sqrt(2 / static_cast<double>(bands));
  std::vector<float> table;
  for (std::uint32_t band = 0; band < bands; ++band) {
    for (std::uint32_t i = 0; i < width; ++i) {
      table.push_back(static_cast<float>(scale * std::cos(turn((band + 0.5) * i, 2 * bands))));
    }
  }
  return table;
}

}  // namespace

Extractor::Extractor(const Options& options)
    : kernel_(options.portable ? run_portable : fastest_kernel()) {
  if (options.window < 2 || options.window > kLongestWindow || options.step < 1 ||
      !(options.upper_frequency >= 100 && options.upper_frequency <= options.sample_rate / 2)) {
    throw std::invalid_argument("the window, step or upper frequency is out of range");
  }
  plan_.window = options.window;
  plan_.step = options.step;
  plan_.fft_size = 2;
  while (plan_.fft_size < plan_.window) plan_.fft_size *= 2;
  plan_.bins = plan_.fft_size / 2 + 1;

  if (options.kind == Kind::kMfcc) {
    plan_.bands = 40;
    plan_.width = kCoefficients;
    plan_.filter_magnitude = true;
    plan_.energy_floor = 1e-12f;
    filterbank_ = tensorflow_filterbank(plan_.bands, plan_.fft_size, options.sample_rate,
                                        options.upper_frequency);
    dct_ = cosine_table(plan_.bands, plan_.width);
    plan_.dct = dct_.data();
  } else {
    plan_.bands = plan_.width = 64;
    // About the power of noise at -80 dBFS: digital silence then looks like a very quiet room.
    plan_.energy_floor = 1e-6f;
    filterbank_ = gapless_filterbank(plan_.bands, plan_.fft_size, options.sample_rate,
                                     options.upper_frequency);
  }
  hann_ = periodic_hann(plan_.window);
  twiddles_ = roots_of_unity(plan_.fft_size);
  reversed_ = bit_reversal(plan_.fft_size / 2);
  plan_.hann = hann_.data();
  plan_.twiddles = twiddles_.data();
  plan_.reversed = reversed_.data();
  plan_.filters = filterbank_.filters.data();
  plan_.filter_weights = filterbank_.weights.data();
}

std::size_t Extractor::frames_in(std::size_t samples) const {
  return samples < plan_.window ? 0 : (samples - plan_.window) / plan_.step + 1;
}

void Extractor::run(Route route, const float* input, std::size_t frames, float* output) const {
  const std::unique_ptr<ScratchCell[]> scratch(
      new ScratchCell[plan_.fft_size + plan_.bins + plan_.bands + plan_.width]);
  kernel_(plan_, route, input, frames, output, scratch.get());
}

}  // namespace deepspeech::features
