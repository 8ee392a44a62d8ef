// Where everything lies in a KenLM binary (format version 5). All offsets are from its start.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ngram/common.h"

namespace ngram {

enum class ModelType : uint32_t {
  kProbing,
  kProbingWithRestCosts,
  kTrie,
  kQuantisedTrie,
  kCompressedTrie,
  kQuantisedCompressedTrie,
};

// The choices from which the whole layout follows.
struct Header {
  ModelType type = ModelType::kTrie;
  int order = 0;
  std::array<uint64_t, kMaxStoredOrder> counts{};  // [n - 1] counts the n-grams
  bool has_words = false;                          // NUL-terminated words follow the model
  float probing_multiplier = 1.5f;
  int prob_bits = 0;     // when quantised
  int backoff_bits = 0;  // when quantised
  int pointer_bits = 0;  // when compressed: the most high bits that a pointer may lose

  bool is_trie() const { return type >= ModelType::kTrie; }
  bool is_quantised() const {
    return type == ModelType::kQuantisedTrie || type == ModelType::kQuantisedCompressedTrie;
  }
  bool is_compressed() const { return type >= ModelType::kCompressedTrie; }
};

// The n-grams of one order above 1 in a trie: bit-packed records of a word, its weights and,
// below the top order, the index of its first child. A last record holds only such an index.
struct PackedLevel {
  uint64_t records = 0;
  int word_bits = 0;
  int weight_bits = 0;
  int child_bits = 0;
  int record_bits = 0;
  uint64_t prob_centres = 0;     // float32 [1 << prob_bits]
  uint64_t backoff_centres = 0;  // float32 [1 << backoff_bits]
  // Compressed pointers: entry h is the first record whose child index has high bits of h or more.
  uint64_t compression_header = 0;
  uint64_t high_starts = 0;  // uint64 [high_count]
  uint64_t high_count = 0;
};

// Linear probing over entries that start with a uint64 key; 0 marks an empty one.
struct HashTable {
  uint64_t entries = 0;
  uint64_t buckets = 0;
  int entry_bytes = 0;
};

struct Layout {
  Header header;
  // Trie: a uint64 count, then the words' sorted hashes. Probing: uint32 version and word count.
  uint64_t vocabulary = 0;
  uint64_t quantisation_header = 0;
  // Each is float32 prob and back-off; then a trie's uint64 first child, or a float32 rest cost.
  uint64_t unigrams = 0;
  int unigram_bytes = 0;
  std::array<PackedLevel, kMaxStoredOrder> levels{};  // trie, [n - 1] for n > 1
  std::array<HashTable, kMaxStoredOrder> tables{};    // probing, [n - 1]; [0] maps hashes to words
  uint64_t size = 0;
};

Layout PlanLayout(const Header& header);

// Throws FormatError unless `data` starts with a header whose whole model fits in `size`.
Layout ReadLayout(const uint8_t* data, size_t size, int max_order);

// Writes what ReadLayout reads before the unigrams, into zeroed bytes.
void WriteLayout(const Layout& layout, uint8_t* data);

}  // namespace ngram
