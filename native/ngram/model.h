// Queries on a KenLM binary of any layout, where it lies in memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ngram/common.h"
#include "ngram/layout.h"
#include "ngram/table.h"

namespace ngram {

// The part of a history that can still matter. Equal states score every continuation alike.
struct State {
  std::array<WordId, kMaxOrder - 1> words{};    // latest first
  std::array<float, kMaxOrder - 1> backoffs{};  // [i] belongs to the latest i + 1 words
  int length = 0;

  bool operator==(const State& other) const {
    return length == other.length &&
           std::equal(words.begin(), words.begin() + length, other.words.begin());
  }

  uint64_t Hash() const {
    uint64_t hash = 0;
    for (int i = 0; i < length; ++i) hash = (hash + words[i] + 1) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 32;
  }
};

// A view: the bytes must outlive it. Queries are thread-safe and allocate nothing. Whatever the
// bytes hold, a query reads only within them, ends, and returns a finite number.
class Model {
 public:
  // Checks the header in constant time, or throws FormatError. Other data may follow the model.
  // Score uses no order above kMaxOrder.
  Model(const uint8_t* data, size_t size, int max_order = kMaxOrder);

  const Header& header() const { return layout_.header; }
  int order() const { return header().order; }
  uint64_t size() const { return layout_.size; }     // in bytes, without a word list
  WordId word_count() const { return word_count_; }  // ids are below this
  WordId end_sentence() const { return end_sentence_; }

  // kUnknown for a word that the model lacks.
  WordId Index(std::string_view word) const;

  // The state after <s>. A default State is that of no history.
  State BeginSentence() const { return begin_sentence_; }

  // log10 P(word | in). `out` must not be `in`. `matched` receives the order of the n-gram used.
  float Score(const State& in, WordId word, State* out, int* matched = nullptr) const;

  // Reads every entry, and throws FormatError where a reader that trusts the file could go astray.
  void Verify() const;

  // All the n-grams, verified. Throws FormatError unless this is a trie.
  std::vector<Level> Levels() const;

 private:
  struct Weights {
    float prob;
    float backoff;
  };
  struct Range {
    uint64_t begin;
    uint64_t end;
  };

  Weights UnigramWeights(WordId word) const;

  // Each extends an (n - 1)-gram to the left by `word`. `node` names the former, and on success
  // the latter: by its index in a trie, by its key in a probing model.
  bool ExtendInTrie(int n, WordId word, uint64_t* node, Weights* weights) const;
  bool ExtendByProbing(int n, WordId word, uint64_t* node, Weights* weights) const;

  Range Children(int n, uint64_t index) const;
  WordId WordAt(int n, uint64_t index) const;
  Weights WeightsAt(int n, uint64_t index) const;
  const uint8_t* Probe(const HashTable& table, uint64_t key) const;

  void VerifyTrie() const;
  void VerifyTrieLevel(int n) const;
  void VerifyProbing() const;

  const uint8_t* data_;
  Layout layout_;
  WordId word_count_;
  WordId end_sentence_;
  State begin_sentence_;
};

}  // namespace ngram
