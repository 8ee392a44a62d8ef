// The power spectrum of real signals, one to each lane of a vector V.
#pragma once

#include <cstddef>

#include "features/plan.h"

namespace deepspeech::features {

// Locals of this type are not const, because GCC 12 then spills them to the stack.
template <class V>
struct Complex {
  V re, im;

  static Complex load(const V* pair) { return {pair[0], pair[1]}; }
  void store(V* pair) const {
    pair[0] = re;
    pair[1] = im;
  }
  Complex operator+(const Complex& other) const { return {re + other.re, im + other.im}; }
  Complex operator-(const Complex& other) const { return {re - other.re, im - other.im}; }
  Complex operator*(const Twiddle& twiddle) const {
    const V c = V::all(twiddle.re), s = V::all(twiddle.im);
    return {re * c - im * s, re * s + im * c};
  }
  Complex plus_i_times(const Complex& other) const { return {re - other.im, im + other.re}; }
  Complex minus_i_times(const Complex& other) const { return {re + other.im, im - other.re}; }
  V norm() const { return re * re + im * im; }
};

// Two decimation-in-frequency stages on each run of `span` values of `z`.
template <class V, bool kRotate>
void radix4_pass(const Plan& plan, std::size_t span, V* z) {
  using C = Complex<V>;
  const std::size_t size = plan.fft_size, quarter = span / 4, stride = size / span;
  const Twiddle* const twiddles = plan.twiddles;
  for (V* run = z; run < z + size; run += span) {
    for (std::size_t i = 0; i < quarter; i += 2) {
      V* const at = run + i;
      C a = C::load(at), b = C::load(at + quarter);
      C c = C::load(at + 2 * quarter), d = C::load(at + 3 * quarter);
      C even_sum = a + c, odd_sum = b + d, even_gap = a - c, odd_gap = b - d;
      C first = even_gap.minus_i_times(odd_gap), second = even_sum - odd_sum;
      C third = even_gap.plus_i_times(odd_gap);
      if constexpr (kRotate) {
        first = first * twiddles[i * stride];
        second = second * twiddles[2 * i * stride];
        third = third * twiddles[3 * i * stride];
      }
      (even_sum + odd_sum).store(at);
      second.store(at + quarter);
      first.store(at + 2 * quarter);
      third.store(at + 3 * quarter);
    }
  }
}

// In place, on fft_size / 2 interleaved complex values. The result is in bit-reversed order.
template <class V>
void complex_fft(const Plan& plan, V* z) {
  using C = Complex<V>;
  std::size_t span = plan.fft_size;
  for (; span > 8; span /= 4) radix4_pass<V, true>(plan, span, z);
  if (span == 8) radix4_pass<V, false>(plan, span, z);
  if (span != 4) return;
  for (V* at = z; at < z + plan.fft_size; at += 4) {
    C a = C::load(at), b = C::load(at + 2);
    (a + b).store(at);
    (a - b).store(at + 2);
  }
}

// Transforms `signal` [fft_size] as half as many complex values, overwriting it, then separates the
// spectra of its even and odd samples and joins them into `power` [bins].
template <class V>
void power_spectrum(const Plan& plan, V* signal, V* power) {
  using C = Complex<V>;
  complex_fft(plan, signal);
  const std::size_t half = plan.fft_size / 2;
  const V quarter = V::all(0.25f);
  for (std::size_t k = 0; 2 * k <= half; ++k) {
    C low = C::load(signal + 2 * plan.reversed[k]);
    C high = C::load(signal + 2 * plan.reversed[(half - k) & (half - 1)]);
    C even{low.re + high.re, low.im - high.im};
    C odd = C{low.im + high.im, high.re - low.re} * plan.twiddles[k];
    power[k] = (even + odd).norm() * quarter;
    power[half - k] = (even - odd).norm() * quarter;
  }
}

}  // namespace deepspeech::features
