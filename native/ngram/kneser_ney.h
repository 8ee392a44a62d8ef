// Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), with the results of
// KenLM's lmplz (Heafield, Pouzyrevsky, Clark and Koehn, 2013).
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "ngram/corpus.h"
#include "ngram/private_sentences.h"
#include "ngram/sorted_text.h"
#include "ngram/table.h"

namespace ngram {

// What the estimators in memory and on disk have in common.
struct Smoothing {
  // Of the n-grams of one order.
  struct Statistics {
    std::array<uint64_t, 5> with_count{};  // how many have each adjusted count
    uint64_t unpruned = 0;

    void Add(uint64_t count, bool is_pruned) {
      if (count < with_count.size()) ++with_count[count];
      unpruned += !is_pruned;
    }
  };

  // There is a threshold for each order, and they do not decrease: an n-gram that occurs no more
  // often is pruned, and its probability goes to the back-off. N-grams with a word that is not in
  // `vocabulary` are left out too, but without changing any other number. The uniform distribution
  // is over at least `padded_size` words, as with lmplz's --vocab_pad.
  Smoothing(const Corpus& corpus, std::vector<uint64_t> thresholds,
            const std::vector<WordId>& vocabulary, uint64_t padded_size);

  int order() const { return static_cast<int>(thresholds.size()); }

  // Finds the discounts of the next order.
  void AddOrder(const Statistics& statistics);

  // What an n-gram gives up to its context's back-off.
  double Discount(int n, uint64_t adjusted, bool is_pruned) const {
    return is_pruned ? static_cast<double>(adjusted)
                     : discounts[n - 1][std::min<uint64_t>(adjusted, 3)];
  }

  // With <unk>, without <s>.
  double Uniform() const {
    return 1.0 / static_cast<double>(std::max(unpruned_counts[0] + 1, padded_size));
  }

  std::vector<uint64_t> thresholds;
  uint64_t padded_size;
  std::vector<std::string> words;  // the table's
  std::vector<WordId> ranks;       // by corpus word: its id in the table, or higher if it has none
  std::vector<std::array<double, 4>> discounts;  // by adjusted count: 0, 1, 2, and 3 or more
  std::vector<uint64_t> unpruned_counts;
  std::vector<int> fallback_orders;  // whose counts give no valid discounts: they use 0.5, 1, 1.5
};

// From plain probabilities to a Table's logarithms. A context is extended by an n-gram it holds.
float StoredProb(float prob);
float StoredBackoff(double backoff, bool is_extended);

// For a spilled corpus. Besides the vocabulary it holds about `memory` bytes, and the table that it
// returns is on disk. `smoothing` must be new.
Table EstimateOnDisk(const Corpus& corpus, Smoothing& smoothing, uint64_t memory,
                     const MakeScratch& make);

// Estimates in memory. The corpus must outlive it, unchanged.
class KneserNey {
 public:
  // Counts the n-grams. The arguments are those of Smoothing. Above order 1, an n-gram is also
  // pruned if one of the last `private_sentences` has it, and no other sentence.
  KneserNey(const Corpus& corpus, std::vector<uint64_t> thresholds,
            const std::vector<WordId>& vocabulary, uint64_t private_sentences,
            uint64_t padded_size);

  const std::vector<int>& fallback_orders() const { return smoothing_.fallback_orders; }

  // The most that Estimate will hold, the corpus's tokens included.
  uint64_t PeakBytes() const;
  static constexpr uint64_t kBytesPerToken = 13;

  // Top orders that have no n-grams are dropped, down to order 2.
  Table Estimate() const;

 private:
  struct Context;
  struct Listed;

  void TakeStatistics(int n, uint32_t last_in_lmplz);
  bool IsPruned(int n, const SortedText::Run& run) const;
  double Discount(int n, const SortedText::Run& run) const;
  Level EstimateUnigrams() const;
  Level EstimateLevel(int n, Level& lower, LargeVector<uint32_t>& ending_at) const;
  LargeVector<Listed> ListNgrams(int n, const LargeVector<uint32_t>& ending_at,
                                 LargeVector<Context>& contexts) const;

  const Corpus& corpus_;
  Smoothing smoothing_;
  SortedText text_;
  PrivateSentences private_;
};

}  // namespace ngram
