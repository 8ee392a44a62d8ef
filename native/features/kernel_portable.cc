#include <cmath>
#include <cstring>

#include "features/kernel.h"

namespace deepspeech::features {
namespace {

// Standard C++ in a shape that compilers turn into NEON or SSE2.
struct alignas(16) Portable {
  static constexpr std::size_t kLanes = 4;
  float lanes[kLanes];

  template <class Function>
  static Portable each(Function of_lane) {
    return {{of_lane(0), of_lane(1), of_lane(2), of_lane(3)}};
  }

  static Portable all(float value) { return {{value, value, value, value}}; }
  static Portable load(const float* from) { return {{from[0], from[1], from[2], from[3]}}; }
  void store(float* to) const { std::memcpy(to, lanes, sizeof lanes); }

  Portable operator+(const Portable& other) const {
    return each([&](int i) { return lanes[i] + other.lanes[i]; });
  }
  Portable operator-(const Portable& other) const {
    return each([&](int i) { return lanes[i] - other.lanes[i]; });
  }
  Portable operator*(const Portable& other) const {
    return each([&](int i) { return lanes[i] * other.lanes[i]; });
  }
  Portable operator/(const Portable& other) const {
    return each([&](int i) { return lanes[i] / other.lanes[i]; });
  }
  Portable at_least(const Portable& floor) const {
    return each([&](int i) { return lanes[i] > floor.lanes[i] ? lanes[i] : floor.lanes[i]; });
  }
  Portable sqrt() const {
    return each([&](int i) { return std::sqrt(lanes[i]); });
  }

  void split(Portable& mantissa, Portable& exponent) const {
    std::int32_t bits[kLanes];
    std::memcpy(bits, lanes, sizeof bits);
    for (std::size_t i = 0; i < kLanes; ++i) {
      const std::int32_t offset = bits[i] - kRootHalfBits;
      exponent.lanes[i] = static_cast<float>(offset >> kMantissaBits);
      bits[i] = (offset & kMantissaMask) + kRootHalfBits;
    }
    std::memcpy(mantissa.lanes, bits, sizeof bits);
  }

  static void load_transposed(const float* const* rows, std::size_t first, Portable* columns) {
    for (std::size_t j = 0; j < kLanes; ++j) {
      columns[j] = each([&](int i) { return rows[i][first + j]; });
    }
  }
};

}  // namespace

void run_portable(const Plan& plan, Route route, const float* input, std::size_t frames,
                  float* output, ScratchCell* scratch) {
  run<Portable>(plan, route, input, frames, output, scratch);
}

}  // namespace deepspeech::features
