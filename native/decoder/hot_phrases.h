// Finds boosted phrases in a growing label sequence (an Aho-Corasick automaton).
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "decoder/labels.h"

namespace decoder {

struct HotPhrase {
  std::vector<Label> labels;  // with a space at each end that must be a word boundary
  double boost;
};

class HotPhrases {
 public:
  using State = uint32_t;
  static constexpr State kStart = 0;

  HotPhrases(const std::vector<HotPhrase>& phrases, Label space);

  State Next(State state, Label label) const {
    for (;; state = nodes_[state].fallback) {
      const auto& children = nodes_[state].children;
      if (const auto child = children.find(label); child != children.end()) return child->second;
      if (state == kStart) return kStart;
    }
  }

  // The boosts of the phrases that end on reaching this state.
  double boost(State state) const { return nodes_[state].boost; }

  // An advance on the boost of a phrase that has begun, which keeps it in the beam.
  double credit(State state) const { return nodes_[state].credit; }

  // No next state has a higher boost plus credit.
  double best_next(State state) const { return nodes_[state].best_next; }

  bool empty() const { return nodes_.size() == 1; }

 private:
  struct Node {
    std::map<Label, State> children;
    State fallback = kStart;  // the longest proper suffix that begins a phrase
    double boost = 0, credit = 0, best_next = 0;
  };

  void Add(const HotPhrase& phrase, Label space);
  std::vector<State> LinkFallbacks();

  std::vector<Node> nodes_;
};

}  // namespace decoder
