#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <stdexcept>

#include "alignment/forward_backward.h"
#include "alignment/search.h"
#include "alignment/viterbi.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace deepspeech::alignment;

namespace {

using std::int32_t;

template <typename Cost>
using Matrix = nb::ndarray<const Cost, nb::ndim<2>, nb::device::cpu>;
using Numbers = nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Placements = nb::ndarray<const int32_t, nb::shape<-1, 3>, nb::c_contig, nb::device::cpu>;
using Shares = nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Result = nb::ndarray<nb::numpy, int32_t>;

template <typename Cost>
Costs<Cost> costs_of(const Matrix<Cost>& matrix) {
  if (matrix.size() && matrix.shape(1) > 1 && matrix.stride(1) != 1) {
    throw std::invalid_argument("each frame's costs must be contiguous");
  }
  return {matrix.data(), matrix.shape(0), matrix.shape(1),
          static_cast<std::ptrdiff_t>(matrix.stride(0))};
}

std::vector<int32_t> vector_of(const Numbers& numbers) {
  return {numbers.data(), numbers.data() + numbers.size()};
}

Result array_of(std::vector<int32_t> numbers, std::initializer_list<std::size_t> shape) {
  auto held = std::make_unique<std::vector<int32_t>>(std::move(numbers));
  nb::capsule owner(held.get(),
                    [](void* data) noexcept { delete static_cast<std::vector<int32_t>*>(data); });
  return Result(held.release()->data(), shape, owner);
}

Result run_best_path(const Matrix<float>& costs, const Numbers& labels, int32_t blank, int32_t edge,
                     std::size_t most_bytes) {
  std::vector<int32_t> path;
  {
    nb::gil_scoped_release unlocked;
    path = best_path(costs_of(costs), vector_of(labels), blank, edge, most_bytes);
  }
  const std::size_t frames = path.size();
  return array_of(std::move(path), {frames});
}

std::vector<float> run_detour_gains(const Matrix<float>& costs, const Numbers& labels,
                                    int32_t blank, int32_t edge, const std::vector<int32_t>& places,
                                    float omission) {
  nb::gil_scoped_release unlocked;
  return detour_gains(costs_of(costs), vector_of(labels), blank, edge, places, omission);
}

double run_ctc_loss(const Matrix<float>& log_probs, const Numbers& labels, const Shares& shares) {
  if (shares.is_valid() && shares.size() != log_probs.size()) {
    throw std::invalid_argument("the shares must have the log-probabilities' shape");
  }
  nb::gil_scoped_release unlocked;
  return ctc_loss(costs_of(log_probs), vector_of(labels), shares.data());
}

std::pair<Result, std::int64_t> run_search(const Matrix<std::uint8_t>& costs, const Numbers& labels,
                                           const Numbers& ends, const Numbers& rewards,
                                           const Placements& hints, int32_t filler, int32_t skip,
                                           int32_t jump, int32_t lookahead, int32_t scouts,
                                           int32_t patience, int32_t evidence, int32_t beam) {
  Found found;
  {
    nb::gil_scoped_release unlocked;
    std::vector<Placement> hinted;
    for (std::size_t n = 0; n < hints.shape(0); ++n) {
      hinted.push_back({hints(n, 0), hints(n, 1), hints(n, 2)});
    }
    const Text text{vector_of(labels), vector_of(ends), vector_of(rewards)};
    found = search(costs_of(costs), text, {filler, skip, jump},
                   {lookahead, scouts, patience, evidence, beam}, hinted);
  }
  std::vector<int32_t> rows;
  for (const Placement& placement : found.placements) {
    rows.insert(rows.end(), {placement.sentence, placement.start, placement.stop});
  }
  return {array_of(std::move(rows), {found.placements.size(), 3}), found.score};
}

}  // namespace

NB_MODULE(alignment, module) {
  module.def("best_path", &run_best_path, "costs"_a, "labels"_a, "blank"_a, "edge"_a,
             "most_bytes"_a = 32 << 20);
  module.def("detour_gains", &run_detour_gains, "costs"_a, "labels"_a, "blank"_a, "edge"_a,
             "places"_a, "omission"_a);
  module.def("ctc_loss", &run_ctc_loss, "log_probs"_a, "labels"_a,
             "shares"_a.noconvert().none() = nb::none());
  module.def("search", &run_search, "costs"_a, "labels"_a, "ends"_a, "rewards"_a, "hints"_a,
             nb::kw_only(), "filler"_a, "skip"_a, "jump"_a, "lookahead"_a, "scouts"_a, "patience"_a,
             "evidence"_a, "beam"_a);
}
