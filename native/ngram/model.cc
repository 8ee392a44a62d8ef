#include "ngram/model.h"

#include <cmath>
#include <optional>

namespace ngram {
namespace {

// Interpolation search for keys that are sorted and spread evenly from 0 to `max_key`, as hashes
// and the word ids made by sorting them are. Each step narrows the range even if they are not.
template <typename KeyAt>
std::optional<uint64_t> FindEven(uint64_t begin, uint64_t end, uint64_t key, uint64_t max_key,
                                 KeyAt key_at) {
  uint64_t low = 0, high = max_key;
  while (end - begin > 4) {
    const double share = static_cast<double>(key - low) / (static_cast<double>(high - low) + 1);
    const auto step = static_cast<int64_t>(share * static_cast<int64_t>(end - begin));
    const uint64_t guess = std::min(begin + step, end - 1);
    const uint64_t found = key_at(guess);
    if (found == key) return guess;
    if (found < key) {
      begin = guess + 1;
      low = found;
    } else {
      end = guess;
      high = found;
    }
  }
  for (; begin < end; ++begin) {
    if (key_at(begin) == key) return begin;
  }
  return std::nullopt;
}

// The last of `count` sorted uint64s that is at most `value`, or 0.
uint64_t LastAtMost(const uint8_t* values, uint64_t count, uint64_t value) {
  uint64_t first = 0;
  while (count > 1) {
    const uint64_t half = count / 2;
    first += Load<uint64_t>(values + 8 * (first + half)) <= value ? half : 0;
    count -= half;
  }
  return first;
}

void RequireSound(bool condition) {
  if (!condition) throw FormatError("its n-gram tables are damaged");
}

}  // namespace

Model::Model(const uint8_t* data, size_t size, int max_order)
    : data_(data), layout_(ReadLayout(data, size, max_order)) {
  const uint8_t* vocabulary = data_ + layout_.vocabulary;
  const uint64_t last_id = header().is_trie() ? Load<uint64_t>(vocabulary)
                                              : uint64_t{Load<uint32_t>(vocabulary + 4)} - 1;
  // A probing model whose ARPA lacked <unk> does not count that word.
  if (last_id >= header().counts[0] + (header().is_trie() ? 0 : 1)) {
    throw FormatError("its vocabulary is damaged");
  }
  word_count_ = static_cast<WordId>(last_id + 1);
  end_sentence_ = Index(kEndText);
  begin_sentence_.length = 1;
  begin_sentence_.words[0] = Index(kBeginText);
  begin_sentence_.backoffs[0] = UnigramWeights(begin_sentence_.words[0]).backoff;
}

WordId Model::Index(std::string_view word) const {
  const uint64_t hash = HashWord(word);
  if (!header().is_trie()) {
    const uint8_t* value = Probe(layout_.tables[0], hash);
    return value && Load<WordId>(value) < word_count_ ? Load<WordId>(value) : kUnknown;
  }
  const uint8_t* hashes = data_ + layout_.vocabulary;  // [0] is the count, where <unk> would be
  const auto hash_at = [&](uint64_t id) { return Load<uint64_t>(hashes + 8 * id); };
  return static_cast<WordId>(
      FindEven(1, word_count_, hash, UINT64_MAX, hash_at).value_or(kUnknown));
}

float Model::Score(const State& in, WordId word, State* out, int* matched) const {
  if (word >= word_count_) word = kUnknown;
  Weights weights = UnigramWeights(word);
  out->words[0] = word;
  out->backoffs[0] = weights.backoff;
  out->length = IsContext(weights.backoff) ? 1 : 0;

  uint64_t node = word;
  int n = 1;
  while (n <= in.length) {
    const WordId earlier = in.words[n - 1];
    const bool found = header().is_trie() ? ExtendInTrie(n + 1, earlier, &node, &weights)
                                          : ExtendByProbing(n + 1, earlier, &node, &weights);
    if (!found || ++n == std::min(order(), kMaxOrder)) break;
    out->words[n - 1] = earlier;
    out->backoffs[n - 1] = weights.backoff;
    if (IsContext(weights.backoff)) out->length = n;
  }
  if (matched) *matched = n;

  float score = weights.prob;
  for (int i = n - 1; i < in.length; ++i) score += in.backoffs[i];
  return std::abs(score) < 1e4f ? score : kImpossible;
}

Model::Weights Model::UnigramWeights(WordId word) const {
  const uint8_t* entry = data_ + layout_.unigrams + uint64_t{word} * layout_.unigram_bytes;
  // Probing models use the sign of a probability as a flag.
  return {-std::abs(Load<float>(entry)), Load<float>(entry + 4)};
}

bool Model::ExtendInTrie(int n, WordId word, uint64_t* node, Weights* weights) const {
  const Range range = Children(n - 1, *node);
  if (range.begin >= range.end || range.end > header().counts[n - 1]) return false;
  const auto found = FindEven(range.begin, range.end, word, header().counts[0],
                              [&](uint64_t index) { return WordAt(n, index); });
  if (!found) return false;
  *node = *found;
  *weights = WeightsAt(n, *found);
  return true;
}

bool Model::ExtendByProbing(int n, WordId word, uint64_t* node, Weights* weights) const {
  *node = (*node * 8978948897894561157u) ^ ((uint64_t{word} + 1) * 17894857484156487943u);
  const uint8_t* value = Probe(layout_.tables[n - 1], *node);
  if (!value) return false;
  *weights = {-std::abs(Load<float>(value)), n < order() ? Load<float>(value + 4) : 0};
  return true;
}

Model::Range Model::Children(int n, uint64_t index) const {
  if (n == 1) {
    const uint8_t* entry = data_ + layout_.unigrams + 16 * index;
    return {Load<uint64_t>(entry + 8), Load<uint64_t>(entry + 24)};
  }
  const PackedLevel& level = layout_.levels[n - 1];
  const uint8_t* records = data_ + level.records;
  const uint64_t bit = (index + 1) * level.record_bits - level.child_bits;
  Range range{ReadBits(records, bit, level.child_bits),
              ReadBits(records, bit + level.record_bits, level.child_bits)};
  if (level.high_count == 0) return range;

  const uint8_t* starts = data_ + level.high_starts;
  uint64_t high = LastAtMost(starts, level.high_count, index);
  range.begin |= high << level.child_bits;
  while (high + 1 < level.high_count && Load<uint64_t>(starts + 8 * (high + 1)) <= index + 1)
    ++high;
  range.end |= high << level.child_bits;
  return range;
}

WordId Model::WordAt(int n, uint64_t index) const {
  const PackedLevel& level = layout_.levels[n - 1];
  return static_cast<WordId>(
      ReadBits(data_ + level.records, index * level.record_bits, level.word_bits));
}

Model::Weights Model::WeightsAt(int n, uint64_t index) const {
  const PackedLevel& level = layout_.levels[n - 1];
  const uint64_t start = index * level.record_bits + level.word_bits;
  const auto field = [&](int offset, int width) {
    return static_cast<uint32_t>(ReadBits(data_ + level.records, start + offset, width));
  };
  if (!header().is_quantised()) {
    return {FloatOf(field(0, 31) | kSignBit), n < order() ? FloatOf(field(31, 32)) : 0};
  }
  const auto centre = [&](uint64_t table, uint64_t bin) {
    return Load<float>(data_ + table + 4 * bin);
  };
  const int backoff_bits = n < order() ? header().backoff_bits : 0;
  return {centre(level.prob_centres, field(backoff_bits, header().prob_bits)),
          n < order() ? centre(level.backoff_centres, field(0, backoff_bits)) : 0};
}

const uint8_t* Model::Probe(const HashTable& table, uint64_t key) const {
  uint64_t bucket = key % table.buckets;
  for (uint64_t tried = 0; tried < table.buckets; ++tried) {
    const uint8_t* entry = data_ + table.entries + bucket * table.entry_bytes;
    if (Load<uint64_t>(entry) == key) return entry + 8;
    if (Load<uint64_t>(entry) == 0) break;
    if (++bucket == table.buckets) bucket = 0;
  }
  return nullptr;
}

void Model::Verify() const {
  for (WordId word = 0; word < word_count_; ++word) {
    const Weights weights = UnigramWeights(word);
    RequireSound(!std::isnan(weights.prob + weights.backoff));
  }
  header().is_trie() ? VerifyTrie() : VerifyProbing();
}

std::vector<Level> Model::Levels() const {
  RequireSound(header().is_trie() && word_count_ == header().counts[0]);
  Verify();
  std::vector<Level> levels(order());
  for (int n = 1; n <= order(); ++n) {
    Level& level = levels[n - 1];
    for (uint64_t index = 0; index < header().counts[n - 1]; ++index) {
      const WordId word = n == 1 ? static_cast<WordId>(index) : WordAt(n, index);
      const Weights weights = n == 1 ? UnigramWeights(word) : WeightsAt(n, index);
      level.words.push_back(word);
      level.probs.push_back(weights.prob);
      if (n == order()) continue;
      level.backoffs.push_back(weights.backoff);
      const Range children = Children(n, index);
      if (index == 0) level.first_child.push_back(0);
      RequireSound(children.begin == level.first_child.back() && children.end < UINT32_MAX);
      level.first_child.push_back(static_cast<uint32_t>(children.end));
    }
    const uint64_t reached = level.first_child.empty() ? 0 : level.first_child.back();
    RequireSound(n == order() || reached == header().counts[n]);
  }
  return levels;
}

void Model::VerifyTrie() const {
  const uint8_t* hashes = data_ + layout_.vocabulary;
  for (uint64_t id = 2; id < word_count_; ++id) {
    RequireSound(Load<uint64_t>(hashes + 8 * (id - 1)) <= Load<uint64_t>(hashes + 8 * id));
  }
  for (int n = 2; n <= order(); ++n) VerifyTrieLevel(n);
}

void Model::VerifyTrieLevel(int n) const {
  const PackedLevel& level = layout_.levels[n - 1];
  for (uint64_t high = 0, before = 0; high < level.high_count; ++high) {
    const auto start = Load<uint64_t>(data_ + level.high_starts + 8 * high);
    RequireSound(high == 0 ? start == 0 : start >= before);
    before = start;
  }
  for (uint64_t parent = 0; parent < header().counts[n - 2]; ++parent) {
    const Range range = Children(n - 1, parent);
    RequireSound(range.begin <= range.end && range.end <= header().counts[n - 1]);
    for (uint64_t index = range.begin; index < range.end; ++index) {
      const Weights weights = WeightsAt(n, index);
      RequireSound(WordAt(n, index) < word_count_ && !std::isnan(weights.prob + weights.backoff));
      RequireSound(index == range.begin || WordAt(n, index - 1) <= WordAt(n, index));
    }
  }
}

void Model::VerifyProbing() const {
  RequireSound(Load<uint32_t>(data_ + layout_.vocabulary) == 0);
  for (int n = 1; n <= order(); ++n) {
    const HashTable& table = layout_.tables[n - 1];
    bool has_empty_bucket = false;
    for (uint64_t bucket = 0; bucket < table.buckets; ++bucket) {
      const uint8_t* entry = data_ + table.entries + bucket * table.entry_bytes;
      has_empty_bucket |= Load<uint64_t>(entry) == 0;
      RequireSound(n == 1 ? Load<WordId>(entry + 8) < word_count_
                          : !std::isnan(Load<float>(entry + 8)));
    }
    RequireSound(has_empty_bucket);
  }
}

}  // namespace ngram
