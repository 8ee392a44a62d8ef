// The ARPA text format.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ngram/table.h"
#include "ngram/word_index.h"

namespace ngram {

void WriteArpa(const Table& table, const Sink& sink);

// One n-gram on its way from an ARPA file into a Table.
struct Entry {
  using Key = std::array<WordId, kMaxOrder>;  // the last word first; zeros after the first word
  Key key;
  float prob;
  float backoff;
};

// `entries[n - 1]` holds the n-grams in any order, and `words` is as in a Table. An n-gram whose
// prefix or suffix is absent, as after SRILM's pruning, gets it with the backed-off probability.
Table LinkEntries(std::vector<std::string> words, std::vector<std::vector<Entry>> entries);

// Takes a file in pieces of any size. Each method throws FormatError, naming the line.
class ArpaReader {
 public:
  void Feed(std::string_view text);
  Table Finish();

 private:
  enum class Part { kPreamble, kCounts, kNgrams, kEnded };

  void ReadLine(std::string_view line);
  void ReadCount(std::string_view line);
  void ReadHeading(std::string_view line);
  void ReadNgram(std::string_view line);
  void AddUnigram(std::string_view word, Entry entry);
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
  std::vector<std::vector<Entry>> entries_;
};

}  // namespace ngram
