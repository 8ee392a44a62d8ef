#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "keywords/spotter.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace deepspeech::keywords;

namespace {

using Records = nb::ndarray<const std::uint8_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Spelt = std::tuple<std::size_t, std::vector<std::int32_t>, double, bool, bool>;

void construct(Spotter* spotter, const std::vector<Spelt>& spelt, std::vector<double> least,
               std::int32_t blank, std::vector<std::int32_t> edges, double missing_edge,
               const std::array<double, 256>& decay) {
  std::vector<Spelling> spellings;
  for (const auto& [keyword, labels, weight, open_start, open_end] : spelt) {
    spellings.push_back({keyword, labels, weight, open_start, open_end});
  }
  new (spotter)
      Spotter({blank, std::move(edges), missing_edge, decay}, spellings, std::move(least));
}

void feed(Spotter& spotter, const Records& records) {
  nb::gil_scoped_release unlocked;
  spotter.feed(records.data(), records.shape(0), records.shape(1));
}

nb::ndarray<nb::numpy, double> take(Spotter& spotter, double until) {
  auto rows = std::make_unique<std::vector<double>>();
  for (const Hit& hit : spotter.take(until)) {
    rows->insert(rows->end(),
                 {static_cast<double>(hit.keyword), hit.start, hit.end, hit.probability});
  }
  const std::size_t count = rows->size() / 4;
  rows->reserve(1);  // an empty array needs an address too
  nb::capsule owner(rows.get(),
                    [](void* data) noexcept { delete static_cast<std::vector<double>*>(data); });
  return {rows.release()->data(), {count, 4}, owner};
}

}  // namespace

NB_MODULE(keywords, module) {
  module.attr("CLASSES") = kClasses;
  module.attr("COSTS_PER_NAT") = kCostsPerNat;
  nb::class_<Spotter>(module, "Spotter")
      .def("__init__", &construct, "spellings"_a, "least"_a, nb::kw_only(), "blank"_a, "edges"_a,
           "missing_edge"_a, "decay"_a)
      .def("feed", &feed, "records"_a)
      .def("take", &take, "until"_a)
      .def("reset", &Spotter::reset)
      .def("copy", [](const Spotter& spotter) { return spotter; })
      .def_prop_ro("frames", &Spotter::frames);
}
