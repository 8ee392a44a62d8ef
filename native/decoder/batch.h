// Searches many whole utterances at once.
#pragma once

#include <vector>

#include "decoder/beam_search.h"

namespace decoder {

// The best `count` hypotheses for each utterance, with all their marks.
// Each search starts as a copy of `fresh`.
std::vector<std::vector<Ending>> SearchBatch(const BeamSearch& fresh,
                                             const std::vector<Frames>& batch, size_t count,
                                             size_t threads);

}  // namespace decoder
