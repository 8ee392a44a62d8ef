#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "features/extractor.h"
#include "features/vad.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace deepspeech::features;

namespace {

using Samples = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Power = nb::ndarray<const float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Frames = nb::ndarray<nb::numpy, float, nb::ndim<2>>;

Frames run(const Extractor& extractor, Route route, const float* input, std::size_t frames) {
  const std::size_t columns =
      route == Route::kSamplesToPower ? extractor.bins() : extractor.width();
  std::unique_ptr<float[]> output(new float[frames * columns]);
  {
    nb::gil_scoped_release unlocked;
    extractor.run(route, input, frames, output.get());
  }
  nb::capsule owner(output.get(), [](void* data) noexcept { delete[] static_cast<float*>(data); });
  return Frames(output.release(), {frames, columns}, owner);
}

template <Route kRoute>
Frames from_samples(const Extractor& extractor, const Samples& samples) {
  return run(extractor, kRoute, samples.data(), extractor.frames_in(samples.size()));
}

Frames from_spectrogram(const Extractor& extractor, const Power& power) {
  if (power.shape(1) != extractor.bins()) {
    throw std::invalid_argument("the spectrogram has the wrong number of bins");
  }
  return run(extractor, Route::kPowerToFeatures, power.data(), power.shape(0));
}

template <typename Scalar, typename Stored>
nb::ndarray<nb::numpy, Scalar> array_of(std::vector<Stored> values,
                                        std::initializer_list<std::size_t> shape) {
  values.reserve(1);  // an empty array needs an address too
  auto* owned = new std::vector<Stored>(std::move(values));
  nb::capsule owner(owned,
                    [](void* data) noexcept { delete static_cast<std::vector<Stored>*>(data); });
  return nb::ndarray<nb::numpy, Scalar>(owned->data(), shape, owner);
}

auto band_powers(const Extractor& extractor, const Samples& samples,
                 const std::vector<std::size_t>& edges, const vad::Values& scales) {
  if (scales.empty() || edges.size() != scales.size() + 1 ||
      !std::is_sorted(edges.begin(), edges.end()) || edges.back() > extractor.bins()) {
    throw std::invalid_argument("the bands do not fit the spectrum");
  }
  vad::Values powers;
  {
    nb::gil_scoped_release unlocked;
    powers = vad::band_powers(extractor, samples.data(), samples.size(), edges, scales);
  }
  const std::size_t frames = powers.size() / scales.size();
  return array_of<float>(std::move(powers), {frames, scales.size()});
}

nb::tuple detect_voice(const Power& powers, bool is_live, std::size_t floor_frames) {
  if (powers.shape(1) < 2 || floor_frames == 0) {
    throw std::invalid_argument("the VAD needs two bands, and a frame for its floor");
  }
  const std::size_t frames = powers.shape(0);
  vad::Activity found;
  {
    nb::gil_scoped_release unlocked;
    found = vad::detect(powers.data(), frames, powers.shape(1), is_live, floor_frames);
  }
  return nb::make_tuple(array_of<bool>(std::move(found.active), {frames}),
                        array_of<bool>(std::move(found.speech), {frames}),
                        array_of<float>(std::move(found.loudness), {frames}));
}

}  // namespace

NB_MODULE(features, module) {
  nb::set_leak_warnings(false);  // a thread that outlives an error may still hold an object
  nb::enum_<Kind>(module, "Kind").value("mfcc", Kind::kMfcc).value("log_mel", Kind::kLogMel);

  nb::class_<Extractor>(module, "Extractor")
      .def(
          "__init__",
          [](Extractor* self, Kind kind, double sample_rate, double upper_frequency,
             std::size_t window, std::size_t step, bool portable) {
            new (self) Extractor({kind, sample_rate, upper_frequency, window, step, portable});
          },
          "kind"_a, "sample_rate"_a, "upper_frequency"_a, "window"_a, "step"_a, "portable"_a)
      .def_prop_ro("instruction_set", &Extractor::instruction_set)
      .def("features", &from_samples<Route::kSamplesToFeatures>, "samples"_a)
      .def("spectrogram", &from_samples<Route::kSamplesToPower>, "samples"_a)
      .def("from_spectrogram", &from_spectrogram, "power"_a)
      .def("band_powers", &band_powers, "samples"_a, "edges"_a, "scales"_a);

  module.attr("FLOOR_FRAMES") = vad::kFloorFrames;
  module.attr("SHORTEST_STEADY") = vad::kShortestSteady;
  module.def("detect_voice", &detect_voice, "powers"_a, "is_live"_a, "floor_frames"_a);
}
