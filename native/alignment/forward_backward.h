// The sum over all CTC paths that spell given labels (Graves et al., 2006).
#pragma once

#include <cstdint>
#include <vector>

#include "alignment/viterbi.h"

namespace deepspeech::alignment {

// The negative logarithm of that sum: infinite if the frames are too few. The blank is the last
// column.
//
// `shares` may be null. Otherwise it gets [frames, columns]: how much of the sum has that class in
// that frame, or NaN if the loss is not finite. That takes a float for each frame and label.
double ctc_loss(const Costs<float>& log_probs, const std::vector<std::int32_t>& labels,
                float* shares);

}  // namespace deepspeech::alignment
