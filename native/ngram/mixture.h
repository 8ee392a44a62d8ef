// Linear interpolation of back-off models into one, in the manner of SRILM (Stolcke, 2002).
#pragma once

#include <string>
#include <vector>

#include "ngram/table.h"

namespace ngram {

// It lists the n-grams that any of `tables` lists, and no others, each with the weighted sum of
// their probabilities. Its back-offs make each context's probabilities add up to 1 again.
//
// A table gives a word that it lacks the probability of <unk>, so each must have been estimated
// for a vocabulary as large as the mixture's. The weights must be positive, and add up to 1.
Table Mix(const std::vector<const Table*>& tables, const std::vector<double>& weights);

// A model with no context. `words` differ from each other, and include the three markers.
Table UnigramTable(std::vector<std::string> words, const std::vector<float>& probs);

}  // namespace ngram
