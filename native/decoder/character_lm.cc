#include "decoder/character_lm.h"

#include <cmath>
#include <utility>

#include "decoder/word_lm.h"

namespace decoder {
namespace {

constexpr size_t kWordsPerArcInRow = 5;  // a row is at most this many times the list's length

float NaturalLog(float log10) {
  return static_cast<float>(kLn10 * (std::abs(log10) < 1e3f ? log10 : ngram::kImpossible));
}

// The index of the (n + 1)-gram that puts `word` before an n-gram.
uint32_t Child(const ngram::Level& level, const ngram::Level& longer, uint32_t index,
               ngram::WordId word) {
  const auto first = longer.words.begin(), end = first + level.first_child[index + 1];
  const auto found = std::lower_bound(first + level.first_child[index], end, word);
  if (found == end || *found != word) throw ngram::FormatError("its character LM is damaged");
  return static_cast<uint32_t>(found - first);
}

}  // namespace

LetterModel::LetterModel(const ngram::Model& model, std::vector<ngram::WordId> ids)
    : ids_(std::move(ids)), start_(1 + model.BeginSentence().words[0]) {
  const std::vector<ngram::Level> levels = model.Levels();
  AddArcs(levels);
  AddRows(levels[0].size());
}

// An n-gram is an arc from its prefix, with its last word. Its suffix is its parent in the trie.
void LetterModel::AddArcs(const std::vector<ngram::Level>& levels) {
  std::vector<State> sources;  // by n-gram, numbered through all orders
  std::vector<Arc> arcs;
  histories_.emplace_back();
  for (ngram::WordId word = 0; word < levels[0].size(); ++word) {
    sources.push_back(0);
    arcs.push_back({word, {NaturalLog(levels[0].probs[word]), 1 + word}});
    histories_.push_back({0, 0, 0, NaturalLog(levels[0].backoffs[word]), 0});
  }
  State first_suffix = 1, first_before = 0;  // the first states of the two orders below
  for (size_t n = 2; n <= levels.size(); ++n) {
    const ngram::Level &lower = levels[n - 2], &level = levels[n - 1];
    for (uint32_t parent = 0; parent < lower.size(); ++parent) {
      const State suffix = first_suffix + parent;
      for (uint32_t i = lower.first_child[parent]; i < lower.first_child[parent + 1]; ++i) {
        uint32_t prefix = level.words[i];
        if (n > 2) prefix = Child(levels[n - 3], lower, sources[suffix - 1] - first_before, prefix);
        const State next = n < levels.size() ? static_cast<State>(histories_.size()) : suffix;
        sources.push_back(first_suffix + prefix);
        arcs.push_back({arcs[suffix - 1].word, {NaturalLog(level.probs[i]), next}});
        if (next != suffix) histories_.push_back({0, 0, 0, NaturalLog(level.backoffs[i]), suffix});
      }
    }
    first_before = std::exchange(first_suffix, first_suffix + static_cast<State>(lower.size()));
  }

  for (const State source : sources) ++histories_[source].first;
  uint32_t before = 0;
  for (History& history : histories_) before += std::exchange(history.first, before);
  arcs_.resize(arcs.size());
  for (size_t i = 0; i < arcs.size(); ++i) {
    History& history = histories_[sources[i]];
    arcs_[history.first + history.count++] = arcs[i];
    history.listed |= uint32_t{1} << arcs[i].word % 32;
  }
}

void LetterModel::AddRows(size_t words) {
  for (ngram::WordId word = 0; word < words; ++word) rows_.push_back(arcs_[word].step);
  histories_[0].count = kRow;
  for (State state = 1; state < histories_.size(); ++state) {
    if (histories_[state].count * kWordsPerArcInRow < words) continue;
    const auto first = static_cast<uint32_t>(rows_.size());
    for (ngram::WordId word = 0; word < words; ++word) rows_.push_back(FollowWord(state, word));
    histories_[state].first = first;
    histories_[state].count = kRow;
  }
}

}  // namespace decoder
