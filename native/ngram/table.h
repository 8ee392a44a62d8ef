// A back-off model as plain lists: what the estimator and the ARPA reader make for the writers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ngram/common.h"
#include "ngram/spool.h"

namespace ngram {

// The n-grams of one order, sorted by their last word, then the one before it, and so on. The
// children of an n-gram are those that add a word on its left.
struct Level {
  std::vector<WordId> words;          // each n-gram's first word
  std::vector<float> probs;           // log10
  std::vector<float> backoffs;        // log10; empty in the top order
  std::vector<uint32_t> first_child;  // one more than there are n-grams; empty in the top order

  size_t size() const { return words.size(); }
};

// One of a Level's.
struct Ngram {
  WordId word = 0;
  float prob = 0;
  float backoff = kNeverContext;
  uint32_t children = 0;
};

// The n-grams are at [n - 1] of either `levels` or `spilled`. There are at least two orders.
struct Table {
  std::vector<std::string> words;  // by id: <unk>, then in the order of their hashes
  std::vector<Level> levels;
  std::vector<Spool> spilled;  // of Ngram

  explicit Table(std::vector<std::string> its_words, std::vector<Level> its_levels = {})
      : words(std::move(its_words)), levels(std::move(its_levels)) {}
  Table(Table&&) = default;

  int order() const { return static_cast<int>(levels.size() + spilled.size()); }
  uint64_t size(int n) const {
    return spilled.empty() ? levels[n - 1].size() : spilled[n - 1].size() / sizeof(Ngram);
  }

  // Gives the n-grams of one order in turn.
  class Cursor {
   public:
    Cursor(const Table& table, int n)
        : level_(table.spilled.empty() ? &table.levels[n - 1] : nullptr) {
      if (!level_) reader_.emplace(table.spilled[n - 1]);
    }

    Ngram Next() {
      if (!level_) return reader_->Take<Ngram>();
      const size_t i = index_++;
      if (level_->first_child.empty()) return {level_->words[i], level_->probs[i]};
      return {level_->words[i], level_->probs[i], level_->backoffs[i],
              level_->first_child[i + 1] - level_->first_child[i]};
    }

   private:
    const Level* level_;
    size_t index_ = 0;
    std::optional<Spool::Reader> reader_;
  };
};

// The places in `words` of a Table's words 0, 1, 2 and so on.
inline std::vector<size_t> OrderOfIds(const std::vector<std::string>& words) {
  std::vector<std::pair<uint64_t, size_t>> hashes;
  for (const std::string& word : words) {
    hashes.emplace_back(word == kUnknownText ? 0 : HashWord(word), hashes.size());
  }
  std::sort(hashes.begin(), hashes.end());
  std::vector<size_t> places;
  for (const auto& hash : hashes) places.push_back(hash.second);
  return places;
}

}  // namespace ngram
