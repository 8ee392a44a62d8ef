#include "decoder/trail.h"

#include <algorithm>
#include <utility>

namespace decoder {

std::vector<Mark> Trail::Path(Node node) const {
  std::vector<Mark> marks;
  for (; node != kRoot; node = steps_[node].parent) {
    if (!steps_[node].is_fork()) marks.push_back(steps_[node].mark);
  }
  std::reverse(marks.begin(), marks.end());
  return marks;
}

std::vector<Label> Trail::LastLabels(Node node, size_t count) const {
  std::vector<Label> labels;
  for (; node != kRoot && labels.size() < count; node = steps_[node].parent) {
    if (!steps_[node].is_fork()) labels.push_back(steps_[node].mark.label);
  }
  for (size_t back = remembered_.size(); back > 0 && labels.size() < count; --back) {
    labels.push_back(remembered_[back - 1]);
  }
  std::reverse(labels.begin(), labels.end());
  return labels;
}

Trail::Node Trail::LastBefore(Node node, int32_t frame) const {
  while (node != kRoot && (steps_[node].is_fork() || steps_[node].mark.end >= frame)) {
    node = steps_[node].parent;
  }
  return node;
}

void Trail::Settle(Node root, std::vector<Node>& tips) {
  Remember(Path(root));

  // Both are indexed by node - kGone.
  std::vector<uint8_t> used(steps_.size() - kGone);
  std::vector<Node> renumbered(used.size(), kGone);

  const auto size = static_cast<Node>(steps_.size());
  for (const Node node : tips) used[node - kGone] = true;
  for (Node node = size - 1; node > root; --node) {
    used[steps_[node].parent - kGone] |= used[node - kGone];
    used[steps_[node].other - kGone] |= used[node - kGone];
  }

  renumbered[root - kGone] = kRoot;
  Node kept = 0;
  for (Node node = root + 1; node < size; ++node) {
    if (!used[node - kGone]) continue;
    const Step step = steps_[node];
    const Node parent = renumbered[step.parent - kGone], other = renumbered[step.other - kGone];
    if (parent == kGone || (step.is_fork() && other == kGone)) {
      renumbered[node - kGone] = parent;
    } else {
      steps_[kept] = {parent, other, step.mark};
      renumbered[node - kGone] = kept++;
    }
  }
  steps_.resize(kept);
  for (Node& node : tips) node = renumbered[node - kGone];
}

std::vector<Mark> Trail::TakeSettled() { return std::exchange(settled_, {}); }

void Trail::Remember(const std::vector<Mark>& marks) {
  settled_.insert(settled_.end(), marks.begin(), marks.end());
  for (const Mark& mark : marks) remembered_.push_back(mark.label);
  if (remembered_.size() > kRemembered) {
    remembered_.erase(remembered_.begin(), remembered_.end() - kRemembered);
  }
}

}  // namespace decoder
