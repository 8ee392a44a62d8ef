// Finds the sentences of a long text in a long recording, where either may hold more than the
// other.
//
// A path places some of the sentences, in order, each on a span of frames. It earns a reward for
// each label placed, and pays the CTC costs of those spans. Frames outside them are free, but each
// run of such frames, and each run of sentences left out, has a penalty.
//
// The search is Viterbi's, over the few sentences that are open at a time: those after the ones
// just heard, those that a hint names and, while nothing is being heard, scouts spread over the
// text, one of which the speaker will reach. A path that waits between sentences needs no work and
// is never dropped, so a false match far ahead cannot derail it. What was spoken before a scout was
// reached is found by searching again backwards, with the first result as hints.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "alignment/viterbi.h"

namespace deepspeech::alignment {

struct Text {
  std::vector<std::int32_t> labels;   // columns of the costs
  std::vector<std::int32_t> ends;     // of each sentence in `labels`; none is empty
  std::vector<std::int32_t> rewards;  // for each column
};

// In the units of the costs.
struct Penalties {
  std::int32_t filler;  // a run of frames that belong to no sentence
  std::int32_t skip;    // a run of up to kLongestSkip sentences left out
  std::int32_t jump;    // a longer run, with any filler beside it; at least filler + skip
};

inline constexpr std::int32_t kLongestSkip = 3;

struct Effort {
  std::int32_t lookahead;  // labels kept open after a sentence that was heard
  std::int32_t scouts;     // sentences
  std::int32_t patience;   // frames for which a sentence counts as just heard
  std::int32_t evidence;   // what a streak of sentences must gain for the scouts to be called off
  std::int32_t beam;       // how far a path may fall behind one that starts its sentence afresh
};

struct Placement {
  std::int32_t sentence, start, stop;  // frames
};

struct Found {
  std::vector<Placement> placements;
  std::int64_t score;
};

// The last three columns of `costs` are the blank within a sentence, the blank at its edges, and
// the price of a sentence's first or last frame being this one. Hints are in order.
Found search(const Costs<std::uint8_t>& costs, const Text& text, const Penalties& penalties,
             const Effort& effort, const std::vector<Placement>& hints);

}  // namespace deepspeech::alignment
