// Every n-gram of a text, in the order of a trie, at five bytes a word for all orders together.
#pragma once

#include <cstdint>
#include <vector>

#include "ngram/corpus.h"

namespace ngram {

// The text's positions, sorted by the word there, then the one before it, and so on back to <s> or
// the model's order: a truncated suffix array of the reversed text. The occurrences of each n-gram
// then lie side by side, for every n at once.
class SortedText {
 public:
  // The occurrences of one n-gram are the positions from `begin` to `end`.
  struct Run {
    uint32_t begin;
    uint32_t end;
    // Kneser-Ney's adjusted count: of distinct words on the left, where there can be any.
    uint32_t adjusted;

    uint32_t count() const { return end - begin; }
  };

  // `ranks` gives the place of each of the corpus's words in the sort order.
  SortedText(const Corpus& corpus, const std::vector<WordId>& ranks, int order);

  // Each is where an occurrence's last word is.
  const LargeVector<uint32_t>& positions() const { return positions_; }

  template <typename Visit>
  void ForEachNgram(int n, Visit visit) const {
    const auto size = static_cast<uint32_t>(positions_.size());
    for (uint32_t begin = 0, end; begin < size; begin = end) {
      end = begin + 1;
      if (marks_[begin].length < n) continue;
      uint32_t left_words = 1;
      for (; end < size && marks_[end].shared >= n; ++end) left_words += marks_[end].shared == n;
      visit(Run{begin, end, marks_[begin].length == n ? end - begin : left_words});
    }
  }

 private:
  struct Mark {
    uint8_t length : 4;  // of the longest n-gram that ends here
    uint8_t shared : 4;  // how many last words it has in common with the one before it
  };

  class Sorter;

  LargeVector<uint32_t> positions_;
  LargeVector<Mark> marks_;
};

}  // namespace ngram
