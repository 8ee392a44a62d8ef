// A vocabulary as a deterministic acyclic acceptor, in the arrays of OpenFst's "const" format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace ngram {

struct AcceptorState {
  float final_weight;  // 0 where a word ends, else infinity
  uint32_t first_arc;
  uint32_t arc_count;
  uint32_t input_epsilons;
  uint32_t output_epsilons;
};

struct AcceptorArc {
  int32_t label;  // the index in the alphabet, plus one; ascending within a state
  int32_t output_label;
  float weight;
  int32_t target;
};

using Spelling = std::vector<int32_t>;  // arc labels

inline constexpr int32_t kNoState = -1;

// A view: the arrays must outlive it.
class Acceptor {
 public:
  // Throws FormatError unless every index is in range and every state's labels ascend.
  Acceptor(const AcceptorState* states, size_t state_count, const AcceptorArc* arcs,
           size_t arc_count, int64_t start);

  int32_t start() const { return start_; }
  size_t state_count() const { return state_count_; }
  bool IsFinal(int32_t state) const { return states_[state].final_weight == 0; }
  const AcceptorArc* ArcsBegin(int32_t state) const { return arcs_ + states_[state].first_arc; }
  const AcceptorArc* ArcsEnd(int32_t state) const {
    return ArcsBegin(state) + states_[state].arc_count;
  }

  // kNoState where there is no such arc.
  int32_t Next(int32_t state, int32_t label) const;

  // Throws FormatError on a cycle, a dead end, or more words than a model could have.
  uint64_t CountWords() const;

  // Visits about `wanted` words, evenly spaced in the order of their labels; all if there are
  // fewer.
  void ForEachWord(uint64_t wanted, const std::function<void(const Spelling&)>& visit) const;

 private:
  std::vector<uint32_t> WordsFromEachState() const;

  const AcceptorState* states_;
  size_t state_count_;
  const AcceptorArc* arcs_;
  int32_t start_;
};

struct AcceptorArrays {
  std::vector<AcceptorState> states;
  std::vector<AcceptorArc> arcs;
  int32_t start;
};

// The smallest acceptor of these words, which may repeat and come in any order.
AcceptorArrays BuildAcceptor(std::vector<Spelling> words);

}  // namespace ngram
