// Spectral features of whole windows, with no padding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "features/filterbank.h"
#include "features/plan.h"

namespace deepspeech::features {

enum class Kind {
  kMfcc,    // TensorFlow's AudioSpectrogram and Mfcc, as DeepSpeech calls them: 26 values
  kLogMel,  // ln of the power in 64 mel bands
};

struct Options {
  Kind kind;
  double sample_rate, upper_frequency;  // in hertz
  std::size_t window, step;             // in samples
  bool portable;                        // use no optional instruction set
};

// Immutable, so that any number of threads may share one.
class Extractor {
 public:
  // Throws std::invalid_argument for options that define no features.
  explicit Extractor(const Options& options);
  Extractor(const Extractor&) = delete;  // the plan points into the tables
  Extractor& operator=(const Extractor&) = delete;

  std::size_t frames_in(std::size_t samples) const;
  std::size_t bins() const { return plan_.bins; }
  std::size_t width() const { return plan_.width; }
  std::size_t step() const { return plan_.step; }
  const char* instruction_set() const { return kernel_ == run_portable ? "portable" : "avx2"; }

  // Samples must cover `frames` windows; power is [frames, bins] and features [frames, width].
  void run(Route route, const float* input, std::size_t frames, float* output) const;

 private:
  Kernel* kernel_;
  std::vector<float> hann_, dct_;
  std::vector<Twiddle> twiddles_;
  std::vector<std::uint32_t> reversed_;
  Filterbank filterbank_;
  Plan plan_{};
};

}  // namespace deepspeech::features
