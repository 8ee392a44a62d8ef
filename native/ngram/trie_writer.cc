#include "ngram/trie_writer.h"

#include <algorithm>
#include <iterator>

#include "ngram/layout.h"
#include "ngram/quantiser.h"

namespace ngram {
namespace {

// The first two back-off bins are the two zeros, which must stay exact and apart.
constexpr uint32_t kZeroBins = 2;

Header HeaderFor(const Table& table, int quantise_bits, int pointer_bits) {
  Header header;
  if (pointer_bits) {
    header.type = quantise_bits ? ModelType::kQuantisedCompressedTrie : ModelType::kCompressedTrie;
  } else {
    header.type = quantise_bits ? ModelType::kQuantisedTrie : ModelType::kTrie;
  }
  header.order = table.order();
  for (int i = 0; i < table.order(); ++i) header.counts[i] = table.levels[i].size();
  header.prob_bits = header.backoff_bits = quantise_bits;
  header.pointer_bits = pointer_bits;
  return header;
}

void WriteUnigrams(const Table& table, const Layout& layout, uint8_t* data) {
  const Level& level = table.levels[0];
  Store(data + layout.vocabulary, uint64_t{level.size() - 1});
  for (size_t id = 1; id < level.size(); ++id) {
    Store(data + layout.vocabulary + 8 * id, HashWord(table.words[id]));
  }
  for (size_t id = 0; id <= level.size(); ++id) {
    uint8_t* entry = data + layout.unigrams + id * layout.unigram_bytes;
    Store(entry + 8, uint64_t{level.first_child[id]});
    if (id == level.size()) break;
    Store(entry, level.probs[id]);
    Store(entry + 4, level.backoffs[id]);
  }
}

// Writes `value(i)` at `offset` bits into each of the first `count` records.
template <typename Value>
void WriteField(const PackedLevel& packed, int offset, size_t count, uint8_t* data, Value value) {
  for (uint64_t i = 0; i < count; ++i) {
    WriteBits(data + packed.records, i * packed.record_bits + offset, value(i));
  }
}

void WriteExactWeights(const Level& level, const PackedLevel& packed, uint8_t* data) {
  WriteField(packed, packed.word_bits, level.size(), data,
             [&](size_t i) { return BitsOf(level.probs[i]) & ~kSignBit; });
  WriteField(packed, packed.word_bits + 31, level.backoffs.size(), data,
             [&](size_t i) { return BitsOf(level.backoffs[i]); });
}

void WriteCentres(const std::vector<float>& centres, size_t bins, uint8_t* to) {
  for (size_t i = 0; i < bins; ++i) Store(to + 4 * i, centres[std::min(i, centres.size() - 1)]);
}

void WriteQuantisedWeights(const Level& level, const PackedLevel& packed, int bits, uint8_t* data) {
  const size_t bins = size_t{1} << bits;
  std::vector<float> centres = ChooseCentres(level.probs, bins);
  WriteCentres(centres, bins, data + packed.prob_centres);
  WriteField(packed, packed.word_bits + packed.weight_bits - bits, level.size(), data,
             [&](size_t i) { return NearestCentre(centres, level.probs[i]); });
  if (level.first_child.empty()) return;

  std::vector<float> nonzero;
  std::copy_if(level.backoffs.begin(), level.backoffs.end(), std::back_inserter(nonzero),
               [](float backoff) { return backoff != 0; });
  centres = ChooseCentres(std::move(nonzero), bins - kZeroBins);
  Store(data + packed.backoff_centres, kNeverContext);
  WriteCentres(centres, bins - kZeroBins, data + packed.backoff_centres + 4 * kZeroBins);
  WriteField(packed, packed.word_bits, level.size(), data, [&](size_t i) {
    const float backoff = level.backoffs[i];
    return backoff == 0 ? uint32_t{IsContext(backoff)}
                        : kZeroBins + NearestCentre(centres, backoff);
  });
}

void WriteChildren(const Level& level, const PackedLevel& packed, uint8_t* data) {
  const std::vector<uint32_t>& first = level.first_child;
  WriteField(packed, packed.word_bits + packed.weight_bits, first.size(), data,
             [&](size_t i) { return LowBits(first[i], packed.child_bits); });
  for (uint64_t high = 0; high < packed.high_count; ++high) {
    const auto start = std::lower_bound(first.begin(), first.end(), high << packed.child_bits);
    Store(data + packed.high_starts + 8 * high, static_cast<uint64_t>(start - first.begin()));
  }
}

}  // namespace

std::vector<uint8_t> WriteTrie(const Table& table, int quantise_bits, int pointer_bits) {
  if (quantise_bits < 0 || quantise_bits == 1 || quantise_bits > 25 || pointer_bits < 0 ||
      pointer_bits > 255) {
    throw std::invalid_argument("quantise_bits or pointer_bits is out of range");
  }
  const Layout layout = PlanLayout(HeaderFor(table, quantise_bits, pointer_bits));
  std::vector<uint8_t> data(layout.size);
  WriteLayout(layout, data.data());
  WriteUnigrams(table, layout, data.data());
  for (int i = 1; i < table.order(); ++i) {
    const Level& level = table.levels[i];
    const PackedLevel& packed = layout.levels[i];
    WriteField(packed, 0, level.size(), data.data(), [&](size_t at) { return level.words[at]; });
    if (quantise_bits) {
      WriteQuantisedWeights(level, packed, quantise_bits, data.data());
    } else {
      WriteExactWeights(level, packed, data.data());
    }
    WriteChildren(level, packed, data.data());
  }
  return data;
}

}  // namespace ngram
