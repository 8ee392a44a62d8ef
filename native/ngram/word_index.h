// Numbers distinct strings in the order in which they first come.
#pragma once

#include <cstdint>

#include "ngram/common.h"
#include "ngram/large_vector.h"

namespace ngram {

// Like a binary model, it tells words apart by their 64-bit hashes alone.
class WordIndex {
 public:
  static constexpr WordId kAbsent = UINT32_MAX;

  WordId Find(uint64_t hash) const { return slots_[SlotOf(hash)].id; }

  // The hash must be new.
  WordId Add(uint64_t hash) {
    if (2 * size_t{size_} >= slots_.size()) Grow();
    slots_[SlotOf(hash)] = {hash, size_};
    return size_++;
  }

 private:
  struct Slot {
    uint64_t hash = 0;
    WordId id = kAbsent;
  };

  size_t SlotOf(uint64_t hash) const {
    const size_t mask = slots_.size() - 1;
    size_t slot = hash & mask;
    while (slots_[slot].id != kAbsent && slots_[slot].hash != hash) slot = (slot + 1) & mask;
    return slot;
  }

  void Grow() {
    LargeVector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    for (const Slot& slot : old) {
      if (slot.id != kAbsent) slots_[SlotOf(slot.hash)] = slot;
    }
  }

  LargeVector<Slot> slots_ = LargeVector<Slot>(64);
  WordId size_ = 0;
};

}  // namespace ngram
