#include "ngram/sorted_text.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace ngram {
namespace {

constexpr int kDigitBits = 9;
constexpr size_t kFewestForRadixSort = 128;

// Sorts by bits 32 to 32 + key_bits.
void SortByKey(std::vector<uint64_t>& items, int key_bits, std::vector<uint64_t>& spare) {
  if (items.size() < kFewestForRadixSort) return std::sort(items.begin(), items.end());
  spare.resize(items.size());
  for (int shift = 32; shift < 32 + key_bits; shift += kDigitBits) {
    std::array<uint32_t, (1 << kDigitBits) + 1> starts{};
    for (const uint64_t item : items) ++starts[LowBits(item >> shift, kDigitBits) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (const uint64_t item : items) spare[starts[LowBits(item >> shift, kDigitBits)]++] = item;
    items.swap(spare);
  }
}

}  // namespace

class SortedText::Sorter {
 public:
  Sorter(const Corpus& corpus, const std::vector<WordId>& ranks, int order, SortedText& text)
      : tokens_(corpus.tokens()),
        ranks_(ranks),
        order_(order),
        positions_(text.positions_),
        marks_(text.marks_) {}

  void Sort(const std::vector<uint64_t>& counts) {
    std::vector<uint32_t> next(ranks_.size() + 1);
    for (WordId word = 0; word < ranks_.size(); ++word) {
      if (word != kCorpusBegin) next[ranks_[word] + 1] = static_cast<uint32_t>(counts[word]);
    }
    std::partial_sum(next.begin(), next.end(), next.begin());
    positions_.resize(next.back());
    marks_.resize(next.back());
    for (uint32_t position = 0; position < tokens_.size(); ++position) {
      const WordId word = tokens_[position];
      if (word != kCorpusBegin) positions_[next[ranks_[word]]++] = position;
    }
    uint32_t begin = 0;
    for (const uint32_t end : next) {
      if (begin < end) Refine(begin, end, 1);
      begin = end;
    }
  }

 private:
  bool IsComplete(uint32_t position, int length) const {
    return length == order_ || tokens_[position + 1 - length] == kCorpusBegin;
  }

  // Sorts positions that have their last `depth` words in common. The first one's `shared` is set.
  void Refine(uint32_t begin, uint32_t end, int depth) {
    if (end - begin == 1) {
      while (!IsComplete(positions_[begin], depth)) ++depth;
    }
    if (IsComplete(positions_[begin], depth)) {
      for (uint32_t i = begin; i < end; ++i) marks_[i].length = depth & 15;
      return;
    }
    SortByWordBefore(begin, end, depth);
    for (uint32_t first = begin, last; first < end; first = last) {
      for (last = first + 1; last < end && marks_[last].shared > depth;) ++last;
      Refine(first, last, depth + 1);
    }
  }

  void SortByWordBefore(uint32_t begin, uint32_t end, int depth) {
    items_.resize(end - begin);
    for (uint32_t i = begin; i < end; ++i) {
      items_[i - begin] = uint64_t{ranks_[tokens_[positions_[i] - depth]]} << 32 | positions_[i];
    }
    SortByKey(items_, key_bits_, spare_);
    for (uint32_t i = 0; i < items_.size(); ++i) {
      positions_[begin + i] = static_cast<uint32_t>(items_[i]);
      if (i > 0) marks_[begin + i].shared = (depth + (items_[i] >> 32 == items_[i - 1] >> 32)) & 15;
    }
  }

  const LargeVector<WordId>& tokens_;
  const std::vector<WordId>& ranks_;
  const int order_;
  const int key_bits_ = BitWidth(ranks_.size() - 1);
  LargeVector<uint32_t>& positions_;
  LargeVector<Mark>& marks_;
  std::vector<uint64_t> items_;  // a word's rank above a position
  std::vector<uint64_t> spare_;
};

SortedText::SortedText(const Corpus& corpus, const std::vector<WordId>& ranks, int order) {
  const std::vector<uint64_t>& counts = corpus.counts();
  const uint64_t size = corpus.tokens().size();
  if (size == 0 || size >= UINT32_MAX ||
      size != std::accumulate(counts.begin(), counts.end(), uint64_t{0})) {
    throw std::invalid_argument("the corpus is empty, spilled or too long");
  }
  Sorter(corpus, ranks, order, *this).Sort(counts);
}

}  // namespace ngram
