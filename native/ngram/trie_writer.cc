#include "ngram/trie_writer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ngram/layout.h"
#include "ngram/quantiser.h"

namespace ngram {
namespace {

// The first two back-off bins are the two zeros, which must stay exact and apart.
constexpr uint32_t kZeroBins = 2;
constexpr uint64_t kValuesForCentres = 1 << 21;  // a larger order is sampled
constexpr size_t kPieceBytes = 1 << 20;

Layout LayoutFor(const Table& table, int quantise_bits, int pointer_bits) {
  if (quantise_bits < 0 || quantise_bits == 1 || quantise_bits > 25 || pointer_bits < 0 ||
      pointer_bits > 255) {
    throw std::invalid_argument("quantise_bits or pointer_bits is out of range");
  }
  Header header;
  if (pointer_bits) {
    header.type = quantise_bits ? ModelType::kQuantisedCompressedTrie : ModelType::kCompressedTrie;
  } else {
    header.type = quantise_bits ? ModelType::kQuantisedTrie : ModelType::kTrie;
  }
  header.order = table.order();
  for (int n = 1; n <= table.order(); ++n) header.counts[n - 1] = table.size(n);
  header.prob_bits = header.backoff_bits = quantise_bits;
  header.pointer_bits = pointer_bits;
  return PlanLayout(header);
}

// Every `stride`th of the values, and the lowest and highest of the others.
class Sample {
 public:
  explicit Sample(uint64_t stride) : stride_(stride) {}

  void Add(float value) {
    if (to_skip_ == 0) {
      values_.push_back(value);
      to_skip_ = stride_;
    } else {
      skipped_ = {std::min(skipped_[0], value), std::max(skipped_[1], value)};
    }
    --to_skip_;
  }

  std::vector<float> Centres(size_t bins) {
    if (skipped_[0] <= skipped_[1]) values_.insert(values_.end(), skipped_.begin(), skipped_.end());
    return ChooseCentres(std::move(values_), bins);
  }

 private:
  uint64_t stride_, to_skip_ = 0;
  std::vector<float> values_;
  std::array<float, 2> skipped_{1e30f, -1e30f};
};

// Writes from front to back, so that neither the table nor the trie need be in memory.
class TrieWriter {
 public:
  TrieWriter(const Table& table, const Layout& layout, const Sink& sink)
      : table_(table), layout_(layout), bits_(layout.header.prob_bits), sink_(sink) {}

  void Write() {
    std::vector<uint8_t> head(StartOf(2));
    WriteLayout(layout_, head.data());
    WriteUnigrams(head.data());
    for (int n = 2; bits_ && n <= table_.order(); ++n) WriteCentres(n, head.data());
    Send(head.data(), head.size());
    for (int n = 2; n <= table_.order(); ++n) {
      if (layout_.levels[n - 1].high_count) WriteHighBits(n);
      WriteRecords(n);
    }
  }

 private:
  uint64_t StartOf(int n) const {
    if (n > table_.order()) return layout_.size;
    const PackedLevel& packed = layout_.levels[n - 1];
    return packed.high_count ? packed.compression_header : packed.records;
  }

  void Send(const uint8_t* data, size_t size) const {
    sink_({reinterpret_cast<const char*>(data), size});
  }

  void WriteUnigrams(uint8_t* data) const {
    const uint64_t size = table_.size(1);
    Store(data + layout_.vocabulary, size - 1);
    for (size_t id = 1; id < size; ++id) {
      Store(data + layout_.vocabulary + 8 * id, HashWord(table_.words[id]));
    }
    Table::Cursor unigrams(table_, 1);
    for (uint64_t id = 0, children = 0; id < size; ++id) {
      const Ngram ngram = unigrams.Next();
      uint8_t* entry = data + layout_.unigrams + id * layout_.unigram_bytes;
      Store(entry, ngram.prob);
      Store(entry + 4, ngram.backoff);
      Store(entry + layout_.unigram_bytes + 8, children += ngram.children);
    }
  }

  void WriteCentres(int n, uint8_t* data) {
    const size_t bins = size_t{1} << bits_;
    const uint64_t stride = 1 + table_.size(n) / std::max<uint64_t>(kValuesForCentres, 4 * bins);
    Sample probs(stride), backoffs(stride);
    Table::Cursor ngrams(table_, n);
    for (uint64_t left = table_.size(n); left > 0; --left) {
      const Ngram ngram = ngrams.Next();
      probs.Add(ngram.prob);
      if (ngram.backoff != 0) backoffs.Add(ngram.backoff);
    }
    const auto write = [](const std::vector<float>& centres, size_t count, uint8_t* to) {
      for (size_t i = 0; i < count; ++i)
        Store(to + 4 * i, centres[std::min(i, centres.size() - 1)]);
    };
    const PackedLevel& packed = layout_.levels[n - 1];
    write(prob_centres_[n - 1] = probs.Centres(bins), bins, data + packed.prob_centres);
    if (n == table_.order()) return;
    Store(data + packed.backoff_centres, kNeverContext);
    write(backoff_centres_[n - 1] = backoffs.Centres(bins - kZeroBins), bins - kZeroBins,
          data + packed.backoff_centres + 4 * kZeroBins);
  }

  void WriteHighBits(int n) const {
    const PackedLevel& packed = layout_.levels[n - 1];
    std::vector<uint8_t> part(packed.records - packed.compression_header);
    part[1] = static_cast<uint8_t>(layout_.header.pointer_bits);
    uint8_t* starts = &part[packed.high_starts - packed.compression_header];
    Table::Cursor ngrams(table_, n);
    for (uint64_t high = 0, index = 0, first_child = 0; high < packed.high_count; ++high) {
      for (; first_child < high << packed.child_bits; ++index)
        first_child += ngrams.Next().children;
      Store(starts + 8 * high, index);
    }
    Send(part.data(), part.size());
  }

  void WriteRecords(int n) const {
    const PackedLevel& packed = layout_.levels[n - 1];
    const uint64_t size = table_.size(n);
    uint64_t bytes_left = StartOf(n + 1) - packed.records, bit = 0, first_child = 0;
    std::vector<uint8_t> piece(std::min<uint64_t>(bytes_left, kPieceBytes) + 64);
    Table::Cursor ngrams(table_, n);
    for (uint64_t index = 0;; ++index, bit += packed.record_bits) {
      if (bit >= 8 * kPieceBytes) {
        Send(piece.data(), kPieceBytes);
        std::fill(std::copy(piece.begin() + kPieceBytes, piece.end(), piece.begin()), piece.end(),
                  uint8_t{0});
        bytes_left -= kPieceBytes;
        bit -= 8 * kPieceBytes;
      }
      WriteBits(piece.data(), bit + packed.word_bits + packed.weight_bits,
                LowBits(first_child, packed.child_bits));
      if (index == size) break;
      const Ngram ngram = ngrams.Next();
      WriteBits(piece.data(), bit, ngram.word);
      WriteWeights(n, ngram, piece.data(), bit + packed.word_bits);
      first_child += ngram.children;
    }
    Send(piece.data(), bytes_left);
  }

  void WriteWeights(int n, const Ngram& ngram, uint8_t* data, uint64_t bit) const {
    const bool has_backoff = n < table_.order();
    if (!bits_) {
      WriteBits(data, bit, BitsOf(ngram.prob) & ~kSignBit);
      if (has_backoff) WriteBits(data, bit + 31, BitsOf(ngram.backoff));
      return;
    }
    uint64_t bins = NearestCentre(prob_centres_[n - 1], ngram.prob);
    if (has_backoff) {
      bins =
          bins << bits_ |
          (ngram.backoff == 0 ? uint32_t{IsContext(ngram.backoff)}
                              : kZeroBins + NearestCentre(backoff_centres_[n - 1], ngram.backoff));
    }
    WriteBits(data, bit, bins);
  }

  const Table& table_;
  const Layout& layout_;
  const int bits_;
  const Sink& sink_;
  std::array<std::vector<float>, kMaxStoredOrder> prob_centres_, backoff_centres_;  // [n - 1]
};

}  // namespace

void WriteTrie(const Table& table, int quantise_bits, int pointer_bits, const Sink& sink) {
  TrieWriter(table, LayoutFor(table, quantise_bits, pointer_bits), sink).Write();
}

std::vector<uint8_t> WriteTrie(const Table& table, int quantise_bits, int pointer_bits) {
  std::vector<uint8_t> data;
  data.reserve(LayoutFor(table, quantise_bits, pointer_bits).size);
  WriteTrie(table, quantise_bits, pointer_bits, [&](std::string_view piece) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(piece.data());
    data.insert(data.end(), bytes, bytes + piece.size());
  });
  return data;
}

}  // namespace ngram
