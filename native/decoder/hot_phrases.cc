#include "decoder/hot_phrases.h"

#include <algorithm>

namespace decoder {

HotPhrases::HotPhrases(const std::vector<HotPhrase>& phrases, Label space) : nodes_(1) {
  for (const HotPhrase& phrase : phrases) Add(phrase, space);
  for (const State state : LinkFallbacks()) {
    Node& node = nodes_[state];
    node.best_next = nodes_[node.fallback].best_next;
    for (const auto& [label, child] : node.children) {
      node.best_next = std::max(node.best_next, boost(child) + credit(child));
    }
  }
}

void HotPhrases::Add(const HotPhrase& phrase, Label space) {
  const size_t length = phrase.labels.size();
  State state = kStart;
  for (size_t done = 1; done <= length; ++done) {
    const Label label = phrase.labels[done - 1];
    const auto [child, is_new] =
        nodes_[state].children.emplace(label, static_cast<State>(nodes_.size()));
    state = child->second;
    if (is_new) nodes_.emplace_back();
    if (done == length) {
      nodes_[state].boost += phrase.boost;
    } else if (done > 1 || label != space) {
      const double share = static_cast<double>(done) / static_cast<double>(length);
      nodes_[state].credit = std::max(nodes_[state].credit, share * phrase.boost);
    }
  }
}

// Returns the states, shallowest first.
std::vector<HotPhrases::State> HotPhrases::LinkFallbacks() {
  std::vector<State> order{kStart};
  for (size_t next = 0; next < order.size(); ++next) {
    const State parent = order[next];
    for (const auto& [label, child] : nodes_[parent].children) {
      Node& node = nodes_[child];
      node.fallback = parent == kStart ? kStart : Next(nodes_[parent].fallback, label);
      node.boost += boost(node.fallback);
      node.credit = std::max(node.credit, credit(node.fallback));
      order.push_back(child);
    }
  }
  return order;
}

}  // namespace decoder
