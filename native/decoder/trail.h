// When each hypothesis emitted its labels, stored as a lattice: a tree of shared beginnings, with
// forks to the other beginnings that a hypothesis could have had.
#pragma once

#include <cstdint>
#include <vector>

#include "decoder/labels.h"

namespace decoder {

// The layout is that of MARK in deepspeech_pt/decoding/hypothesis.py.
struct Mark {
  Label label = kNoLabel;
  int32_t start = 0;
  int32_t end = 0;        // one past the label's last frame
  float probability = 0;  // the label's highest in those frames
};

class Trail {
 public:
  using Node = int32_t;
  static constexpr Node kRoot = -1;  // stands for everything that is settled
  static constexpr Node kGone = -2;

  Node Add(Node parent, const Mark& mark) {
    steps_.push_back({parent, kGone, mark});
    return static_cast<Node>(steps_.size() - 1);
  }

  // Stands for `main`, and records that `other` would do too, for a score lower by `handicap`.
  Node Fork(Node main, Node other, float handicap) {
    steps_.push_back({main, other, {kNoLabel, 0, 0, handicap}});
    return static_cast<Node>(steps_.size() - 1);
  }

  // Calls visit(other, handicap, the number of marks between the fork and `node`).
  template <typename Visit>
  void ForEachFork(Node node, Visit visit) const {
    for (size_t passed = 0; node != kRoot; node = steps_[node].parent) {
      const Step& step = steps_[node];
      if (step.is_fork()) visit(step.other, step.mark.probability, passed);
      passed += !step.is_fork();
    }
  }

  // The marks from the root to `node`. This and the next two take no fork.
  std::vector<Mark> Path(Node node) const;

  // The last `count` labels up to `node`, settled or not. At most kRemembered settled ones.
  std::vector<Label> LastLabels(Node node, size_t count) const;

  // The latest node on the way to `node` whose mark ended before `frame`, or else the root.
  Node LastBefore(Node node, int32_t frame) const;

  // Makes `root` the root, and frees all that is not between it and one of `tips`.
  // Renumbers `tips`: those that do not descend from `root` become kGone.
  void Settle(Node root, std::vector<Node>& tips);

  // The marks that were settled since the last call.
  std::vector<Mark> TakeSettled();

  Label last_settled() const { return remembered_.empty() ? kNoLabel : remembered_.back(); }
  size_t size() const { return steps_.size(); }

  static constexpr size_t kRemembered = 256;

 private:
  struct Step {
    Node parent;  // always an earlier step
    Node other;   // likewise; kGone unless this is a fork
    Mark mark;    // a fork has its handicap in place of the probability

    bool is_fork() const { return other != kGone; }
  };

  void Remember(const std::vector<Mark>& marks);

  std::vector<Step> steps_;
  std::vector<Mark> settled_;
  std::vector<Label> remembered_;
};

}  // namespace decoder
