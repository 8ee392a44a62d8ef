#include "ngram/layout.h"

#include <algorithm>
#include <string>

namespace ngram {
namespace {

constexpr std::string_view kMagic = "mmap lm http://kheafield.com/code format version 5\n";
constexpr size_t kPreambleSize = 88;
constexpr size_t kOrderAt = 88, kMultiplierAt = 92, kTypeAt = 96, kHasWordsAt = 100;
constexpr size_t kSearchVersionAt = 104, kCountsAt = 108;
constexpr uint8_t kQuantisationVersion = 2;
constexpr int kMaxQuantisationBits = 25;
// Far beyond any real model, and small enough that no size below can overflow.
constexpr uint64_t kMaxCount = uint64_t{1} << 44;
constexpr float kMaxMultiplier = 1000;

uint64_t AlignTo8(uint64_t offset) { return (offset + 7) / 8 * 8; }

// The magic, then known values that expose another byte order or word size.
std::array<uint8_t, kPreambleSize> Preamble() {
  std::array<uint8_t, kPreambleSize> bytes{};
  std::memcpy(bytes.data(), kMagic.data(), kMagic.size());
  Store(&bytes[60], 1.0f);
  Store(&bytes[64], -0.5f);
  Store(&bytes[68], uint32_t{1});
  Store(&bytes[72], UINT32_MAX);
  Store(&bytes[80], uint64_t{1});
  return bytes;
}

// How many high bits of each child index move to a table: the number that saves the most.
int HighBits(uint64_t records, uint64_t children, int limit) {
  const int width = BitWidth(children);
  const auto cost = [&](int high) {
    return static_cast<int64_t>(64 * (children >> (width - high))) -
           static_cast<int64_t>(records) * high;
  };
  int best = 0;
  for (int high = 1; high <= std::min(width, limit); ++high) {
    if (cost(high) < cost(best)) best = high;
  }
  return best;
}

uint64_t PlanCentres(Layout& layout, uint64_t offset) {
  const Header& header = layout.header;
  layout.quantisation_header = offset;
  offset += 8;
  for (int n = 2; n <= header.order; ++n) {
    layout.levels[n - 1].prob_centres = offset;
    offset += sizeof(float) << header.prob_bits;
    if (n == header.order) break;
    layout.levels[n - 1].backoff_centres = offset;
    offset += sizeof(float) << header.backoff_bits;
  }
  return offset;
}

uint64_t PlanLevel(const Header& header, int n, PackedLevel& level, uint64_t offset) {
  const uint64_t records = header.counts[n - 1] + 1;
  level.word_bits = BitWidth(header.counts[0]);
  level.weight_bits = header.is_quantised() ? header.prob_bits : 31;
  if (n < header.order) {
    const uint64_t children = header.counts[n];
    level.weight_bits += header.is_quantised() ? header.backoff_bits : 32;
    level.child_bits = BitWidth(children);
    if (header.is_compressed()) {
      level.child_bits -= HighBits(records, children, header.pointer_bits);
      level.compression_header = offset;
      level.high_starts = AlignTo8(offset) + 8;
      level.high_count = (children >> level.child_bits) + 1;
      offset += 8 + 8 * level.high_count + 7;
    }
  }
  level.record_bits = level.word_bits + level.weight_bits + level.child_bits;
  level.records = offset;
  return offset + (records * level.record_bits + 7) / 8 + 8;  // ReadBits may touch 8 more
}

uint64_t PlanTrie(Layout& layout, uint64_t offset) {
  const Header& header = layout.header;
  offset += 8 + 8 * header.counts[0];
  if (header.is_quantised()) offset = PlanCentres(layout, offset);
  layout.unigrams = offset;
  layout.unigram_bytes = 16;
  offset += (header.counts[0] + 2) * layout.unigram_bytes;
  for (int n = 2; n <= header.order; ++n) {
    offset = PlanLevel(header, n, layout.levels[n - 1], offset);
  }
  return offset;
}

uint64_t PlanProbing(Layout& layout, uint64_t offset) {
  const Header& header = layout.header;
  const auto add_table = [&](int n, int value_bytes) {
    const uint64_t count = header.counts[n - 1];
    const float roomy = header.probing_multiplier * static_cast<float>(count);
    HashTable& table = layout.tables[n - 1];
    table = {offset, std::max(count + 1, static_cast<uint64_t>(roomy)), 8 + value_bytes};
    offset += table.buckets * table.entry_bytes;
  };
  offset += 8;
  add_table(1, sizeof(WordId));
  layout.unigrams = offset;
  layout.unigram_bytes = header.type == ModelType::kProbing ? 8 : 12;
  offset += (header.counts[0] + 1) * layout.unigram_bytes;
  for (int n = 2; n <= header.order; ++n) add_table(n, n < header.order ? layout.unigram_bytes : 4);
  return offset;
}

void Require(bool condition, const char* otherwise) {
  if (!condition) throw FormatError(otherwise);
}

void RequireSize(uint64_t needed, size_t size) {
  if (needed <= size) return;
  throw FormatError("it is cut off: it has " + std::to_string(size) + " bytes, and its header " +
                    "calls for at least " + std::to_string(needed));
}

Header ReadFixedHeader(const uint8_t* data, size_t size, int max_order) {
  RequireSize(kCountsAt, size);
  Require(std::memcmp(data, Preamble().data(), kPreambleSize) == 0,
          "its header is not that of a finished KenLM binary of format version 5");
  Header header;
  header.order = data[kOrderAt];
  if (header.order < 2 || header.order > max_order) {
    throw FormatError("its order is " + std::to_string(header.order) + ", not from 2 to " +
                      std::to_string(max_order));
  }
  header.type = Load<ModelType>(data + kTypeAt);
  Require(header.type <= ModelType::kQuantisedCompressedTrie, "its model type is unknown");
  Require(Load<uint32_t>(data + kSearchVersionAt) == (header.is_trie() ? 1u : 0u),
          "its tables are of an unknown version");
  Require(data[kHasWordsAt] <= 1, "its header is damaged");
  header.has_words = data[kHasWordsAt] == 1;
  header.probing_multiplier = Load<float>(data + kMultiplierAt);
  Require(header.probing_multiplier >= 1 && header.probing_multiplier <= kMaxMultiplier,
          "its header is damaged");
  RequireSize(kCountsAt + 8 * header.order, size);
  for (int i = 0; i < header.order; ++i) {
    header.counts[i] = Load<uint64_t>(data + kCountsAt + 8 * i);
    Require(header.counts[i] < (i == 0 ? UINT32_MAX : kMaxCount), "its n-gram counts are damaged");
  }
  Require(header.counts[0] > 0, "it has no words");
  return header;
}

}  // namespace

Layout PlanLayout(const Header& header) {
  Layout layout;
  layout.header = header;
  layout.vocabulary = AlignTo8(kCountsAt + 8 * header.order);
  layout.size = (header.is_trie() ? PlanTrie : PlanProbing)(layout, layout.vocabulary);
  return layout;
}

// The settings of quantisation and compression lie within the model, each at a place that
// depends only on what was read before it.
Layout ReadLayout(const uint8_t* data, size_t size, int max_order) {
  Header header = ReadFixedHeader(data, size, std::min(max_order, kMaxStoredOrder));
  if (header.is_quantised()) {
    const uint64_t at = PlanLayout(header).quantisation_header;
    RequireSize(at + 3, size);
    header.prob_bits = data[at + 1];
    header.backoff_bits = data[at + 2];
    const auto [fewest, most] = std::minmax(header.prob_bits, header.backoff_bits);
    Require(data[at] == kQuantisationVersion && fewest >= 1 && most <= kMaxQuantisationBits,
            "its quantisation settings are damaged");
  }
  if (header.is_compressed() && header.order > 2) {
    const uint64_t at = PlanLayout(header).levels[1].compression_header;
    RequireSize(at + 2, size);
    Require(data[at] == 0, "its pointer compression settings are damaged");
    header.pointer_bits = data[at + 1];
  }
  const Layout layout = PlanLayout(header);
  RequireSize(layout.size, size);
  return layout;
}

void WriteLayout(const Layout& layout, uint8_t* data) {
  const Header& header = layout.header;
  std::memcpy(data, Preamble().data(), kPreambleSize);
  data[kOrderAt] = static_cast<uint8_t>(header.order);
  Store(data + kMultiplierAt, header.probing_multiplier);
  Store(data + kTypeAt, header.type);
  data[kHasWordsAt] = header.has_words;
  Store(data + kSearchVersionAt, uint32_t{header.is_trie()});
  std::memcpy(data + kCountsAt, header.counts.data(), 8 * header.order);
  if (header.is_quantised()) {
    data[layout.quantisation_header] = kQuantisationVersion;
    data[layout.quantisation_header + 1] = static_cast<uint8_t>(header.prob_bits);
    data[layout.quantisation_header + 2] = static_cast<uint8_t>(header.backoff_bits);
  }
}

}  // namespace ngram
