#include <immintrin.h>

#include "features/kernel.h"

namespace deepspeech::features {
namespace {

struct Avx2 {
  static constexpr std::size_t kLanes = 8;
  __m256 lanes;

  static Avx2 all(float value) { return {_mm256_set1_ps(value)}; }
  static Avx2 load(const float* from) { return {_mm256_loadu_ps(from)}; }
  void store(float* to) const { _mm256_storeu_ps(to, lanes); }

  Avx2 operator+(Avx2 other) const { return {_mm256_add_ps(lanes, other.lanes)}; }
  Avx2 operator-(Avx2 other) const { return {_mm256_sub_ps(lanes, other.lanes)}; }
  Avx2 operator*(Avx2 other) const { return {_mm256_mul_ps(lanes, other.lanes)}; }
  Avx2 operator/(Avx2 other) const { return {_mm256_div_ps(lanes, other.lanes)}; }
  Avx2 at_least(Avx2 floor) const { return {_mm256_max_ps(lanes, floor.lanes)}; }
  Avx2 sqrt() const { return {_mm256_sqrt_ps(lanes)}; }

  void split(Avx2& mantissa, Avx2& exponent) const {
    const __m256i root_half = _mm256_set1_epi32(kRootHalfBits);
    const __m256i bits = _mm256_sub_epi32(_mm256_castps_si256(lanes), root_half);
    const __m256i fraction = _mm256_and_si256(bits, _mm256_set1_epi32(kMantissaMask));
    mantissa.lanes = _mm256_castsi256_ps(_mm256_add_epi32(fraction, root_half));
    exponent.lanes = _mm256_cvtepi32_ps(_mm256_srai_epi32(bits, kMantissaBits));
  }

  // Rows r and r + 4 are loaded into the halves of one register, which leaves 4 x 4 transposes.
  static void load_transposed(const float* const* rows, std::size_t first, Avx2* columns) {
    for (std::size_t half = 0; half < kLanes; half += 4) {
      const auto pair = [&](std::size_t row) {
        return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(rows[row] + first + half)),
                                    _mm_loadu_ps(rows[row + 4] + first + half), 1);
      };
      const __m256 a = pair(0), b = pair(1), c = pair(2), d = pair(3);
      const __m256 ab_low = _mm256_unpacklo_ps(a, b), ab_high = _mm256_unpackhi_ps(a, b);
      const __m256 cd_low = _mm256_unpacklo_ps(c, d), cd_high = _mm256_unpackhi_ps(c, d);
      columns[half].lanes = _mm256_shuffle_ps(ab_low, cd_low, _MM_SHUFFLE(1, 0, 1, 0));
      columns[half + 1].lanes = _mm256_shuffle_ps(ab_low, cd_low, _MM_SHUFFLE(3, 2, 3, 2));
      columns[half + 2].lanes = _mm256_shuffle_ps(ab_high, cd_high, _MM_SHUFFLE(1, 0, 1, 0));
      columns[half + 3].lanes = _mm256_shuffle_ps(ab_high, cd_high, _MM_SHUFFLE(3, 2, 3, 2));
    }
  }
};

}  // namespace

void run_avx2(const Plan& plan, Route route, const float* input, std::size_t frames, float* output,
              ScratchCell* scratch) {
  run<Avx2>(plan, route, input, frames, output, scratch);
}

}  // namespace deepspeech::features
