// A back-off model as plain arrays: what the estimator and the ARPA reader make for the writers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "ngram/common.h"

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

struct Table {
  std::vector<std::string> words;  // by id: <unk>, then in the order of their hashes
  std::vector<Level> levels;       // [n - 1] holds the n-grams; there are at least two

  int order() const { return static_cast<int>(levels.size()); }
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
