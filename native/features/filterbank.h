// Triangular filters, evenly spaced on the mel scale from 20 Hz to an upper frequency.
#pragma once

#include <cstddef>
#include <vector>

#include "features/plan.h"

namespace deepspeech::features {

struct Filterbank {
  std::vector<Filter> filters;
  std::vector<float> weights;
};

// TensorFlow's: the sides are straight in mels, and a filter that falls between two bins is empty.
Filterbank tensorflow_filterbank(std::size_t bands, std::size_t fft_size, double sample_rate,
                                 double upper_frequency);

// The sides are straight in hertz and at least one bin wide, so that no filter is empty.
Filterbank gapless_filterbank(std::size_t bands, std::size_t fft_size, double sample_rate,
                              double upper_frequency);

}  // namespace deepspeech::features
