// Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), with the results of
// KenLM's lmplz (Heafield, Pouzyrevsky, Clark and Koehn, 2013).
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "ngram/corpus.h"
#include "ngram/sorted_text.h"
#include "ngram/table.h"

namespace ngram {

// The corpus must outlive it, unchanged.
class KneserNey {
 public:
  // Counts the n-grams. There is a threshold for each order, and they do not decrease: an n-gram
  // that occurs no more often is pruned, and its probability goes to the back-off. N-grams with a
  // word that is not in `vocabulary` are left out too, but without changing any other number.
  KneserNey(const Corpus& corpus, std::vector<uint64_t> thresholds,
            const std::vector<WordId>& vocabulary);

  // The orders whose counts give no valid discounts, and which use 0.5, 1 and 1.5.
  const std::vector<int>& fallback_orders() const { return fallback_orders_; }

  // The most that Estimate will hold, the corpus's tokens included.
  uint64_t PeakBytes() const;
  static constexpr uint64_t kBytesPerToken = 13;

  // Top orders that have no n-grams are dropped, down to order 2.
  Table Estimate() const;

 private:
  using Discounts = std::array<double, 4>;  // by adjusted count: 0, 1, 2, and 3 or more
  struct Context;
  struct Ngram;

  std::vector<WordId> RankWords(const std::vector<WordId>& vocabulary);
  void TakeStatistics(int n, uint32_t last_in_lmplz);
  bool IsPruned(int n, const SortedText::Run& run) const;
  double Discount(int n, const SortedText::Run& run) const;
  Level EstimateUnigrams() const;
  Level EstimateLevel(int n, Level& lower, LargeVector<uint32_t>& ending_at) const;
  LargeVector<Ngram> ListNgrams(int n, const LargeVector<uint32_t>& ending_at,
                                LargeVector<Context>& contexts) const;

  const Corpus& corpus_;
  std::vector<uint64_t> thresholds_;
  std::vector<std::string> words_;  // the table's
  std::vector<WordId> ranks_;       // by corpus word: its id in the table, or higher if it has none
  SortedText text_;
  std::vector<Discounts> discounts_;
  std::vector<uint64_t> unpruned_counts_;
  std::vector<int> fallback_orders_;
};

}  // namespace ngram
