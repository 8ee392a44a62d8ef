#include "ngram/acceptor.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "ngram/common.h"

namespace ngram {
namespace {

constexpr float kNotFinal = std::numeric_limits<float>::infinity();

void RequireSound(bool condition) {
  if (!condition) throw FormatError("its vocabulary is damaged");
}

// Daciuk, Mihov, Watson and Watson (2000): with the words in order, a state that the newest word
// does not pass through is complete, and can be merged with an equal one at once.
class MinimalBuilder {
 public:
  void Add(const Spelling& word) {
    size_t shared = 0;
    while (shared < depth_ && shared < word.size() &&
           path_[shared].arcs.back().label == word[shared]) {
      ++shared;
    }
    CloseDownTo(shared);
    if (path_.size() <= word.size()) path_.resize(word.size() + 1);
    for (; depth_ < word.size(); ++depth_) {
      path_[depth_].arcs.push_back({word[depth_], word[depth_], 0, kNoState});
    }
    path_[depth_].is_final = true;
  }

  AcceptorArrays Finish() {
    CloseDownTo(0);
    result_.start = Close(path_[0]);
    return std::move(result_);
  }

 private:
  struct OpenState {
    std::vector<AcceptorArc> arcs;
    bool is_final = false;
  };

  void CloseDownTo(size_t depth) {
    for (; depth_ > depth; --depth_) {
      path_[depth_ - 1].arcs.back().target = Close(path_[depth_]);
      path_[depth_].arcs.clear();
      path_[depth_].is_final = false;
    }
  }

  int32_t Close(const OpenState& open) {
    const std::string_view arcs = Bytes(open.arcs.data(), open.arcs.size());
    const float final_weight = open.is_final ? 0 : kNotFinal;
    const uint64_t hash = HashWord(arcs);
    for (auto [match, end] = closed_.equal_range(hash); match != end; ++match) {
      const AcceptorState& state = result_.states[match->second];
      if (state.final_weight == final_weight &&
          Bytes(result_.arcs.data() + state.first_arc, state.arc_count) == arcs) {
        return match->second;
      }
    }
    const auto id = static_cast<int32_t>(result_.states.size());
    result_.states.push_back({final_weight, static_cast<uint32_t>(result_.arcs.size()),
                              static_cast<uint32_t>(open.arcs.size()), 0, 0});
    result_.arcs.insert(result_.arcs.end(), open.arcs.begin(), open.arcs.end());
    closed_.emplace(hash, id);
    return id;
  }

  static std::string_view Bytes(const AcceptorArc* arcs, size_t count) {
    return {reinterpret_cast<const char*>(arcs), count * sizeof(AcceptorArc)};
  }

  std::vector<OpenState> path_{1};  // the states along the newest word
  size_t depth_ = 0;
  std::unordered_multimap<uint64_t, int32_t> closed_;
  AcceptorArrays result_;
};

// Makes the start state 0, as in DeepSpeech's files, and every arc lead to a higher state.
AcceptorArrays Reversed(const AcceptorArrays& built) {
  const auto last = static_cast<int32_t>(built.states.size()) - 1;
  AcceptorArrays result{{built.states.rbegin(), built.states.rend()}, {}, last - built.start};
  result.arcs.reserve(built.arcs.size());
  for (AcceptorState& state : result.states) {
    const auto first = built.arcs.begin() + state.first_arc;
    state.first_arc = static_cast<uint32_t>(result.arcs.size());
    result.arcs.insert(result.arcs.end(), first, first + state.arc_count);
  }
  for (AcceptorArc& arc : result.arcs) arc.target = last - arc.target;
  return result;
}

}  // namespace

Acceptor::Acceptor(const AcceptorState* states, size_t state_count, const AcceptorArc* arcs,
                   size_t arc_count, int64_t start)
    : states_(states), state_count_(state_count), arcs_(arcs), start_(static_cast<int32_t>(start)) {
  RequireSound(state_count <= INT32_MAX && start >= 0 && static_cast<size_t>(start) < state_count);
  uint64_t arcs_in_states = 0;
  for (size_t i = 0; i < state_count; ++i) {
    const AcceptorState& state = states[i];
    arcs_in_states += state.arc_count;
    RequireSound(state.final_weight == 0 || state.final_weight == kNotFinal);
    RequireSound(uint64_t{state.first_arc} + state.arc_count <= arc_count);
    RequireSound(arcs_in_states <= arc_count);
    int32_t label = 0;
    for (const AcceptorArc* arc = arcs + state.first_arc;
         arc != arcs + state.first_arc + state.arc_count; ++arc) {
      RequireSound(arc->label > label && arc->label == arc->output_label);
      RequireSound(arc->target >= 0 && static_cast<size_t>(arc->target) < state_count);
      label = arc->label;
    }
  }
}

int32_t Acceptor::Next(int32_t state, int32_t label) const {
  const AcceptorArc* end = ArcsEnd(state);
  const AcceptorArc* arc = std::partition_point(
      ArcsBegin(state), end, [&](const AcceptorArc& other) { return other.label < label; });
  return arc != end && arc->label == label ? arc->target : kNoState;
}

std::vector<uint32_t> Acceptor::WordsFromEachState() const {
  constexpr uint32_t kUnvisited = 0, kOnPath = UINT32_MAX;
  std::vector<uint32_t> words(state_count_, kUnvisited);
  std::vector<std::pair<int32_t, const AcceptorArc*>> path{{start_, ArcsBegin(start_)}};
  words[start_] = kOnPath;
  while (!path.empty()) {
    const int32_t state = path.back().first;
    if (path.back().second != ArcsEnd(state)) {
      const int32_t target = path.back().second++->target;
      RequireSound(words[target] != kOnPath);
      if (words[target] != kUnvisited) continue;
      words[target] = kOnPath;
      path.emplace_back(target, ArcsBegin(target));
      continue;
    }
    uint64_t count = IsFinal(state);
    for (auto* arc = ArcsBegin(state); arc != ArcsEnd(state); ++arc) count += words[arc->target];
    RequireSound(count > 0 && count < kOnPath);
    words[state] = static_cast<uint32_t>(count);
    path.pop_back();
  }
  return words;
}

uint64_t Acceptor::CountWords() const { return WordsFromEachState()[start_]; }

void Acceptor::ForEachWord(uint64_t wanted,
                           const std::function<void(const Spelling&)>& visit) const {
  const std::vector<uint32_t> words = WordsFromEachState();
  const uint64_t step = std::max<uint64_t>(words[start_] / std::max<uint64_t>(wanted, 1), 1);
  Spelling spelling;
  for (uint64_t rank = 0; rank < words[start_]; rank += step) {
    spelling.clear();
    uint64_t before = rank;  // how many of the words from `state` precede the wanted one
    for (int32_t state = start_; !IsFinal(state) || before-- > 0;) {
      const AcceptorArc* arc = ArcsBegin(state);
      for (; before >= words[arc->target]; ++arc) before -= words[arc->target];
      spelling.push_back(arc->label);
      state = arc->target;
    }
    visit(spelling);
  }
}

AcceptorArrays BuildAcceptor(std::vector<Spelling> words) {
  std::sort(words.begin(), words.end());
  MinimalBuilder builder;
  for (const Spelling& word : words) builder.Add(word);
  return Reversed(builder.Finish());
}

}  // namespace ngram
