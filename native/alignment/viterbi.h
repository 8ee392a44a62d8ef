// The cheapest CTC path that spells given labels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace deepspeech::alignment {

// What each class costs in each frame. The stride may be negative, to run time backwards.
template <typename Cost>
struct Costs {
  const Cost* data;
  std::size_t frames, columns;
  std::ptrdiff_t stride;

  const Cost* operator[](std::size_t frame) const {
    return data + static_cast<std::ptrdiff_t>(frame) * stride;
  }
};

// Each frame's state: 2i + 1 is label i, and 2i the blank before it. The blanks before the first
// label and after the last take the column `edge`. Empty if the frames are too few.
//
// Exact. Past `most_bytes` of back-pointers, it keeps checkpoints and computes each frame twice.
std::vector<std::int32_t> best_path(const Costs<float>& costs,
                                    const std::vector<std::int32_t>& labels, std::int32_t blank,
                                    std::int32_t edge, std::size_t most_bytes);

// For each of `places`, which count the labels before them and ascend: how much cheaper the best
// path becomes if it may leave the labels there, pass over any frames for nothing, and resume at
// that place or a later one, at `omission` for each label in between. The labels must fit the
// frames.
std::vector<float> detour_gains(const Costs<float>& costs, const std::vector<std::int32_t>& labels,
                                std::int32_t blank, std::int32_t edge,
                                const std::vector<std::int32_t>& places, float omission);

}  // namespace deepspeech::alignment
