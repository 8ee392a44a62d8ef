// Training text as word numbers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ngram/common.h"
#include "ngram/large_vector.h"
#include "ngram/spool.h"
#include "ngram/word_index.h"

namespace ngram {

enum class Units { kWords, kCharacters, kCharactersAndSpaces };

// Identifies a sentence by its units, without the spaces.
uint64_t HashSentence(const std::vector<std::string>& units);

// Words are numbered in the order in which they first come, after these.
inline constexpr WordId kCorpusBegin = 1;
inline constexpr WordId kCorpusEnd = 2;

// In bytes. Longer ones are junk, and would each cost the vocabulary a hundred times their size.
inline constexpr size_t kLongestWord = 1000;

class Corpus {
 public:
  explicit Corpus(Units units);
  Corpus(Corpus&&) = default;

  // Whole lines of UTF-8, one sentence on each. Empty lines, markers such as <s> and overlong words
  // are skipped.
  void Add(std::string_view text);

  // Moves the tokens to the end of a file, which the first call makes. The statistics stay.
  void Spill(const MakeScratch& make);
  const Spool& spilled() const { return spilled_.value(); }

  const LargeVector<WordId>& tokens() const { return tokens_; }  // <s> and </s> included
  const std::vector<std::string>& words() const { return words_; }
  const std::vector<uint64_t>& counts() const { return counts_; }

  uint64_t overlong_words() const { return overlong_words_; }

  // The bytes of the distinct words, beyond those that a usual word has.
  uint64_t excess_bytes() const { return excess_bytes_; }

  // The lowest `limit` of the distinct sentences' hashes, ascending: a fair sample of them.
  std::vector<uint64_t> LowestSentenceHashes(size_t limit);

 private:
  void AddLine(std::string_view line);
  void AddUnit(std::string_view unit);
  void Push(WordId word);
  WordId Number(std::string_view word, uint64_t hash);
  void TrimSentenceHashes();

  Units units_;
  WordIndex index_;
  std::vector<std::string> words_;
  std::vector<uint64_t> counts_;
  LargeVector<WordId> tokens_;
  std::optional<Spool> spilled_;
  uint64_t overlong_words_ = 0, excess_bytes_ = 0;
  uint64_t sentence_hash_ = 0;
  std::vector<uint64_t> sentence_hashes_;
  uint64_t highest_useful_hash_ = UINT64_MAX;
};

}  // namespace ngram
