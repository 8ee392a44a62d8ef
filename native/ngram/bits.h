// Little-endian reads and writes at any byte or bit offset.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#error "Scorer files are little-endian and are used in place."
#endif

namespace ngram {

inline constexpr uint32_t kSignBit = 0x80000000u;

template <typename T>
T Load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
void Store(void* to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

inline uint32_t BitsOf(float value) { return Load<uint32_t>(&value); }
inline float FloatOf(uint32_t bits) { return Load<float>(&bits); }

inline int BitWidth(uint64_t value) {
  int width = 0;
  for (; value; value >>= 1) ++width;
  return width;
}

inline uint64_t LowBits(uint64_t value, int width) { return value & ((uint64_t{1} << width) - 1); }

// Touches the 8 bytes from bit / 8 on, so `width` is at most 57.
inline uint64_t ReadBits(const uint8_t* base, uint64_t bit, int width) {
  return LowBits(Load<uint64_t>(base + bit / 8) >> (bit % 8), width);
}

// The field must still be zero.
inline void WriteBits(uint8_t* base, uint64_t bit, uint64_t value) {
  Store(base + bit / 8, Load<uint64_t>(base + bit / 8) | value << (bit % 8));
}

}  // namespace ngram
