// Temporary files that are written once and read from front to back, and a sort that uses them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "ngram/common.h"

namespace ngram {

// The caller's, so that its errors and interruptions are the caller's too. It goes when destroyed.
class ScratchFile {
 public:
  virtual ~ScratchFile() = default;
  virtual void Append(const char* data, size_t size) = 0;
  virtual void Read(uint64_t offset, char* data, size_t size) = 0;
};

using MakeScratch = std::function<std::unique_ptr<ScratchFile>()>;

class Spool {
 public:
  static constexpr size_t kBufferBytes = 1 << 18;

  explicit Spool(const MakeScratch& make) : file_(make()), buffer_(kBufferBytes) {}

  template <typename T>
  void Put(const T& item) {
    if (used_ + sizeof(T) > buffer_.size()) Flush();
    Store(&buffer_[used_], item);
    used_ += sizeof(T);
  }

  // Only what has been flushed can be read.
  void Flush() {
    file_->Append(buffer_.data(), used_);
    size_ += std::exchange(used_, 0);
  }

  uint64_t size() const { return size_; }

  // Gives items back as they were put. The spool must outlive it.
  class Reader {
   public:
    explicit Reader(const Spool& spool) : Reader(spool, 0, spool.size(), kBufferBytes) {}
    Reader(const Spool& spool, uint64_t begin, uint64_t end, size_t buffer_bytes)
        : file_(spool.file_.get()), next_(begin), end_(end), buffer_(buffer_bytes) {}

    bool at_end() const { return used_ == filled_ && next_ == end_; }

    template <typename T>
    T Take() {
      if (used_ + sizeof(T) > filled_) Refill(sizeof(T));
      used_ += sizeof(T);
      return Load<T>(&buffer_[used_ - sizeof(T)]);
    }

   private:
    void Refill(size_t needed) {
      const size_t left = filled_ - used_;
      std::memmove(buffer_.data(), buffer_.data() + used_, left);
      const auto added =
          static_cast<size_t>(std::min<uint64_t>(buffer_.size() - left, end_ - next_));
      if (left + added < needed) throw std::logic_error("a temporary file ends too early");
      file_->Read(next_, buffer_.data() + left, added);
      next_ += added;
      used_ = 0;
      filled_ = left + added;
    }

    ScratchFile* file_;
    uint64_t next_, end_;
    std::vector<char> buffer_;
    size_t used_ = 0, filled_ = 0;
  };

 private:
  std::unique_ptr<ScratchFile> file_;
  std::vector<char> buffer_;
  size_t used_ = 0;
  uint64_t size_ = 0;
};

// Up to kMaxOrder words, then zeros. Two share a number, so that keys compare quickly.
class SortKey {
 public:
  WordId operator[](int i) const { return static_cast<WordId>(pairs_[i / 2] >> Shift(i)); }

  void Set(int i, WordId word) { pairs_[i / 2] ^= uint64_t{(*this)[i] ^ word} << Shift(i); }

  bool operator<(const SortKey& other) const {
    if (pairs_[0] != other.pairs_[0]) return pairs_[0] < other.pairs_[0];
    if (pairs_[1] != other.pairs_[1]) return pairs_[1] < other.pairs_[1];
    return pairs_[2] < other.pairs_[2];
  }

  // How many of their first `most` words are the same.
  int Shared(const SortKey& other, int most) const {
    int count = 0;
    while (count < most && (*this)[count] == other[count]) ++count;
    return count;
  }

 private:
  static int Shift(int i) { return i % 2 ? 0 : 32; }

  static_assert(kMaxOrder == 6);
  std::array<uint64_t, 3> pairs_{};
};

// Sorts any number of values by their keys: a buffer at a time, then by merging those runs. Values
// with equal keys may have been added together with +=.
template <typename Value>
class DiskSorter {
 public:
  DiskSorter(int key_words, uint64_t memory, const MakeScratch& make)
      : key_words_(key_words),
        memory_(memory),
        capacity_(std::clamp<uint64_t>(memory / sizeof(Item), kFewestInRun, kMostInRun)),
        spool_(make) {}

  void Add(const SortKey& key, const Value& value) {
    if (items_.empty()) items_.reserve(capacity_);
    items_.push_back({key, value});
    if (items_.size() == capacity_) WriteRun();
  }

  // Before ForEach. Frees the buffer, until the next Add.
  void Finish() {
    if (!items_.empty()) WriteRun();
    items_ = std::vector<Item>();
  }

  // Calls visit(key, value) in order, with an eighth of the memory.
  template <typename Visit>
  void ForEach(Visit visit) const {
    const auto buffer_bytes = static_cast<size_t>(
        std::clamp<uint64_t>(memory_ / 8 / run_starts_.size(), 1 << 10, Spool::kBufferBytes));
    std::vector<Spool::Reader> runs;
    std::vector<Head> heap(run_starts_.size() - 1);
    for (size_t run = 0; run < heap.size(); ++run) {
      runs.emplace_back(spool_, run_starts_[run], run_starts_[run + 1], buffer_bytes);
      heap[run].run = run;
      ReadNext(runs[run], heap[run].item);
    }
    const auto later = [](const Head& a, const Head& b) { return b.item.key < a.item.key; };
    std::make_heap(heap.begin(), heap.end(), later);
    while (!heap.empty()) {
      std::pop_heap(heap.begin(), heap.end(), later);
      Head& head = heap.back();
      visit(head.item.key, head.item.value);
      if (runs[head.run].at_end()) {
        heap.pop_back();
      } else {
        ReadNext(runs[head.run], head.item);
        std::push_heap(heap.begin(), heap.end(), later);
      }
    }
  }

 private:
  static constexpr uint64_t kFewestInRun = 256;
  static constexpr uint64_t kMostInRun = 1 << 24;  // longer ones are no faster, and delay Ctrl-C

  struct Item {
    SortKey key;
    Value value;
  };
  struct Head {
    Item item;
    size_t run;
  };

  // Each key is stored without the words that it shares with the one before.
  void WriteRun() {
    std::sort(items_.begin(), items_.end(),
              [](const Item& a, const Item& b) { return a.key < b.key; });
    SortKey before;
    for (size_t i = 0; i < items_.size();) {
      Item item = items_[i++];
      while (i < items_.size() && !(item.key < items_[i].key)) item.value += items_[i++].value;
      const int shared = item.key.Shared(before, key_words_);
      spool_.Put(static_cast<uint8_t>(shared));
      for (int word = shared; word < key_words_; ++word) spool_.Put(item.key[word]);
      spool_.Put(item.value);
      before = item.key;
    }
    spool_.Flush();
    run_starts_.push_back(spool_.size());
    items_.clear();
  }

  void ReadNext(Spool::Reader& run, Item& item) const {
    for (int word = run.Take<uint8_t>(); word < key_words_; ++word) {
      item.key.Set(word, run.Take<WordId>());
    }
    item.value = run.Take<Value>();
  }

  int key_words_;
  uint64_t memory_;
  size_t capacity_;
  Spool spool_;
  std::vector<Item> items_;
  std::vector<uint64_t> run_starts_{0};  // and the last one's end
};

}  // namespace ngram
