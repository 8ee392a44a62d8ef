#include "decoder/lexicon.h"

#include <algorithm>
#include <queue>
#include <string>
#include <utility>

namespace decoder {
namespace {

constexpr auto kNever = static_cast<float>(ngram::kImpossible * kLn10);

}  // namespace

Lexicon::Lexicon(const ngram::Acceptor& acceptor, const Labels& labels, const WordLm& model)
    : branches_{{kNoLabel, 0, kNoWord, kNever}} {
  std::queue<std::pair<int32_t, std::string>> waiting;  // an acceptor state, and its spelling
  waiting.emplace(acceptor.start(), "");
  for (Node node = 0; !waiting.empty(); waiting.pop(), ++node) {
    const auto& [state, spelling] = waiting.front();
    branches_[node].first_child = static_cast<Node>(branches_.size());
    bool ends_word = acceptor.IsFinal(state);
    for (auto* arc = acceptor.ArcsBegin(state); arc != acceptor.ArcsEnd(state); ++arc) {
      const Label label = arc->label - 1;
      if (label >= labels.blank()) throw ngram::FormatError("it has more labels than the model");
      if (label == labels.space) {
        ends_word = true;
      } else {
        branches_.push_back({label, 0, kNoWord, kNever});
        waiting.emplace(arc->target, spelling + labels.bytes[label]);
      }
    }
    if (ends_word && !spelling.empty()) {
      Branch& branch = branches_[node];
      branch.word = model.Index(spelling);
      branch.best_log_prob = static_cast<float>(model.UnigramLogProb(branch.word));
    }
  }
  branches_.push_back({kNoLabel, static_cast<Node>(branches_.size()), kNoWord, kNever});
  SpreadBestLogProbs();
}

void Lexicon::SpreadBestLogProbs() {
  for (size_t node = branches_.size() - 1; node-- > 0;) {
    float& best = branches_[node].best_log_prob;
    const Node end = branches_[node + 1].first_child;
    for (Node child = branches_[node].first_child; child < end; ++child) {
      best = std::max(best, branches_[child].best_log_prob);
    }
  }
}

}  // namespace decoder
