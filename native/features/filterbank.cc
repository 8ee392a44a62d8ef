#include "features/filterbank.h"

#include <algorithm>
#include <cmath>

namespace deepspeech::features {
namespace {

constexpr double kLowestHertz = 20;

double to_mel(double hertz) { return 1127 * std::log1p(hertz / 700); }
double to_hertz(double mel) { return 700 * std::expm1(mel / 1127); }

// Band b rises from edge b, peaks at edge b + 1 and ends at edge b + 2.
std::vector<double> mel_edges(std::size_t bands, double upper_frequency) {
  const double low = to_mel(kLowestHertz), high = to_mel(upper_frequency);
  std::vector<double> edges(bands + 2);
  for (std::size_t i = 0; i < edges.size(); ++i) {
    edges[i] = low + (high - low) * static_cast<double>(i) / static_cast<double>(bands + 1);
  }
  edges.back() = high;  // exactly, or a bin that lies on it could get a weight
  return edges;
}

// `positions` places each bin on the axis of left, peak and right.
void add_triangle(Filterbank& bank, const std::vector<double>& positions, std::size_t lowest_bin,
                  double left, double peak, double right) {
  std::size_t bin = lowest_bin;
  while (bin < positions.size() && positions[bin] <= left) ++bin;
  const std::size_t first_bin = bin;
  for (; bin < positions.size() && positions[bin] < right; ++bin) {
    const double rising = (positions[bin] - left) / (peak - left);
    const double falling = (right - positions[bin]) / (right - peak);
    bank.weights.push_back(static_cast<float>(std::min(rising, falling)));
  }
  bank.filters.push_back({first_bin, bin - first_bin});
}

std::vector<double> bin_frequencies(std::size_t fft_size, double sample_rate) {
  std::vector<double> hertz(fft_size / 2 + 1);
  for (std::size_t bin = 0; bin < hertz.size(); ++bin) {
    hertz[bin] = sample_rate * static_cast<double>(bin) / static_cast<double>(fft_size);
  }
  return hertz;
}

}  // namespace

Filterbank tensorflow_filterbank(std::size_t bands, std::size_t fft_size, double sample_rate,
                                 double upper_frequency) {
  std::vector<double> positions = bin_frequencies(fft_size, sample_rate);
  const auto lowest_bin = static_cast<std::size_t>(1.5 + kLowestHertz / positions[1]);
  std::transform(positions.begin(), positions.end(), positions.begin(), to_mel);
  const std::vector<double> edges = mel_edges(bands, upper_frequency);
  Filterbank bank;
  for (std::size_t band = 0; band < bands; ++band) {
    add_triangle(bank, positions, lowest_bin, edges[band], edges[band + 1], edges[band + 2]);
  }
  return bank;
}

Filterbank gapless_filterbank(std::size_t bands, std::size_t fft_size, double sample_rate,
                              double upper_frequency) {
  const std::vector<double> positions = bin_frequencies(fft_size, sample_rate);
  const double bin_width = positions[1];
  std::vector<double> edges = mel_edges(bands, upper_frequency);
  std::transform(edges.begin(), edges.end(), edges.begin(), to_hertz);
  Filterbank bank;
  for (std::size_t band = 0; band < bands; ++band) {
    const double peak = edges[band + 1];
    add_triangle(bank, positions, 0, std::min(edges[band], peak - bin_width), peak,
                 std::max(edges[band + 2], peak + bin_width));
  }
  return bank;
}

}  // namespace deepspeech::features
