// The ARPA text format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ngram/spool.h"
#include "ngram/table.h"
#include "ngram/word_index.h"

namespace ngram {

void WriteArpa(const Table& table, const Sink& sink);

// Makes a Table, in temporary files, from n-grams in any order. Besides the words it holds about
// `memory` bytes. An n-gram that a longer one starts or ends with may be absent, as after SRILM's
// pruning. It is added, with the backed-off probability.
class NgramLinker {
 public:
  NgramLinker(uint64_t memory, MakeScratch make) : memory_(memory), make_(std::move(make)) {}

  int order() const { return static_cast<int>(mentions_.size()); }
  void BeginOrder();
  // To the order that was begun last. The key has the last word first.
  void Add(const SortKey& key, float prob, float backoff);
  // `words` is as in a Table. Throws FormatError if an n-gram was added twice.
  Table Finish(std::vector<std::string> words);

 private:
  // What a line of the file, or a longer n-gram, says of an n-gram.
  struct Mention {
    enum : uint32_t { kListed = 1, kListedTwice = 2, kContext = 4 };
    uint32_t flags = 0;
    uint32_t children = 0;
    float prob = 0, backoff = 0;

    void operator+=(const Mention& other);
  };

  template <typename Visit>
  void ForEachNgram(int n, Visit visit) const;
  Spool CompleteOrder(int n, const std::vector<std::string>& words, Spool& unlisted,
                      Spool& context_backoffs);
  Spool WithBackedOff(const Spool& ngrams, const Spool& shorter, const Spool& backoffs) const;

  uint64_t memory_;
  MakeScratch make_;
  std::vector<DiskSorter<Mention>> mentions_;  // [n - 1]
};

// Takes a file in pieces of any size. Each method throws FormatError, naming the line.
class ArpaReader {
 public:
  ArpaReader(uint64_t memory, MakeScratch make) : linker_(memory, std::move(make)) {}

  void Feed(std::string_view text);
  Table Finish();

 private:
  enum class Part { kPreamble, kCounts, kNgrams, kEnded };

  void ReadLine(std::string_view line);
  void ReadCount(std::string_view line);
  void ReadHeading(std::string_view line);
  void ReadNgram(std::string_view line);
  void AddUnigram(std::string_view word, float prob, float backoff);
  void NumberWords();
  float ReadNumber(std::string_view field) const;
  [[noreturn]] void Fail(const std::string& reason) const;

  std::string unfinished_line_;
  uint64_t line_number_ = 0;
  Part part_ = Part::kPreamble;
  std::vector<uint64_t> declared_counts_;
  uint64_t lines_in_section_ = 0;
  WordIndex index_;
  std::vector<WordId> ids_;  // by number in `index_`
  std::vector<std::string> words_;
  std::vector<std::pair<float, float>> unigrams_;  // the weights of `words_`
  NgramLinker linker_;
};

}  // namespace ngram
