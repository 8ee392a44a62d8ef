// Scalar quantisation of probabilities and back-offs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ngram {

// At most `bins` ascending centres, and at least one, with a low squared error on `values`. The
// error is zero if there are bins enough.
std::vector<float> ChooseCentres(std::vector<float> values, size_t bins);

uint32_t NearestCentre(const std::vector<float>& centres, float value);

}  // namespace ngram
