// The last sentences of a corpus, which its model must not give back.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ngram/corpus.h"

namespace ngram {

class PrivateSentences {
 public:
  // They must differ from each other. `count` may exceed the corpus's.
  PrivateSentences(const Corpus& corpus, uint64_t count) {
    const LargeVector<WordId>& tokens = corpus.tokens();
    for (size_t position = tokens.size(); position-- > 0 && starts_.size() < count;) {
      if (tokens[position] == kCorpusBegin) starts_.push_back(static_cast<uint32_t>(position));
    }
    std::reverse(starts_.begin(), starts_.end());
  }

  // Whether these positions of the corpus, at least one, all lie in the same private sentence.
  bool OneHoldsAll(const uint32_t* positions, uint32_t count) const {
    if (starts_.empty() || positions[0] < starts_[0]) return false;
    const auto next = std::upper_bound(starts_.begin(), starts_.end(), positions[0]);
    const uint32_t begin = next[-1], end = next == starts_.end() ? UINT32_MAX : *next;
    return std::all_of(positions, positions + count,
                       [&](uint32_t position) { return begin <= position && position < end; });
  }

 private:
  std::vector<uint32_t> starts_;
};

}  // namespace ngram
