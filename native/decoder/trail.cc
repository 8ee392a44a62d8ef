#include "decoder/trail.h"

#include <algorithm>
#include <utility>

namespace decoder {

std::vector<Mark> Trail::Path(Node node) const {
  std::vector<Mark> marks;
  for (; node != kRoot; node = steps_[node].parent) marks.push_back(steps_[node].mark);
  std::reverse(marks.begin(), marks.end());
  return marks;
}

std::vector<Label> Trail::LastLabels(Node node, size_t count) const {
  std::vector<Label> labels;
  for (; node != kRoot && labels.size() < count; node = steps_[node].parent) {
    labels.push_back(steps_[node].mark.label);
  }
  for (size_t back = remembered_.size(); back > 0 && labels.size() < count; --back) {
    labels.push_back(remembered_[back - 1]);
  }
  std::reverse(labels.begin(), labels.end());
  return labels;
}

Trail::Node Trail::LastBefore(Node node, int32_t frame) const {
  while (node != kRoot && steps_[node].mark.end >= frame) node = steps_[node].parent;
  return node;
}

void Trail::Settle(Node root, std::vector<Node>& tips) {
  Remember(Path(root));

  std::vector<bool> used(steps_.size());
  for (Node node : tips) {
    for (; node > root && !used[node]; node = steps_[node].parent) used[node] = true;
  }

  std::vector<Node> renumbered(steps_.size() + 1, kGone);  // indexed by node + 1
  renumbered[root + 1] = kRoot;
  Node kept = 0;
  for (Node node = root + 1; node < static_cast<Node>(steps_.size()); ++node) {
    const Node parent = renumbered[steps_[node].parent + 1];
    if (!used[node] || parent == kGone) continue;
    steps_[kept] = {parent, steps_[node].mark};
    renumbered[node + 1] = kept++;
  }
  steps_.resize(kept);
  for (Node& node : tips) node = renumbered[node + 1];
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
