#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <stdexcept>

#include "features/extractor.h"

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
      .def("from_spectrogram", &from_spectrogram, "power"_a);
}
