// Scores a text label by label, which gives a probability to words that the vocabulary lacks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "decoder/labels.h"
#include "ngram/model.h"

namespace decoder {

// An n-gram model whose words are labels, as an automaton with a state for each history that it
// knows. The stored trie is read from the newest word back, which takes a search for each order.
class LetterModel {
 public:
  using State = uint32_t;

  struct Step {
    float log_prob;
    State next;
  };

  // `ids` has each label's word in the model. Throws ngram::FormatError if that is damaged.
  LetterModel(const ngram::Model& model, std::vector<ngram::WordId> ids);

  State start() const { return start_; }  // after <s>

  Step Follow(State state, Label label) const {
    const Step step = FollowWord(state, ids_[label]);
    return {std::min(step.log_prob, 0.0f), step.next};
  }

 private:
  // A history with few continuations lists them, and backs off for the others. One with many has
  // a row with a step for every word, as the empty history always has.
  struct History {
    uint32_t listed = 0;            // bit (word % 32) of each listed word
    uint32_t first = 0, count = 0;  // in `arcs_`; or in `rows_`, if `count` is kRow
    float backoff = 0;
    State shorter = 0;
  };
  struct Arc {
    ngram::WordId word;
    Step step;
  };
  static constexpr uint32_t kRow = UINT32_MAX;

  Step FollowWord(State state, ngram::WordId word) const {
    for (float backoff = 0;;) {
      const History& history = histories_[state];
      if (history.count == kRow) {
        const Step& step = rows_[history.first + word];
        return {backoff + step.log_prob, step.next};
      }
      if (history.listed >> word % 32 & 1) {
        const Arc* arc = &arcs_[history.first];
        for (const Arc* end = arc + history.count; arc != end; ++arc) {
          if (arc->word == word) return {backoff + arc->step.log_prob, arc->step.next};
        }
      }
      backoff += history.backoff;
      state = history.shorter;
    }
  }

  void AddArcs(const std::vector<ngram::Level>& levels);
  void AddRows(size_t words);

  std::vector<ngram::WordId> ids_;
  std::vector<History> histories_;  // the empty one, then the n-grams below the top order
  std::vector<Arc> arcs_;
  std::vector<Step> rows_;
  State start_;
};

struct LetterScore {
  float log_prob;
  float rarity;  // -ln P under the prior, less that of a usual letter
};

struct CharacterLm {
  static constexpr float kHighestRarity = 4.5;
  static constexpr float kUsualSurprisal = 2.5;  // nats, of a letter after the one before it

  struct State {
    LetterModel::State letters = 0, prior = 0;
  };

  State Start() const { return {letters.start(), prior.start()}; }

  // Also moves `state` past the label.
  LetterScore Spell(State& state, Label label) const {
    const LetterModel::Step letter = letters.Follow(state.letters, label);
    const LetterModel::Step pair = prior.Follow(state.prior, label);
    state = {letter.next, pair.next};
    return {letter.log_prob, std::min(-pair.log_prob - kUsualSurprisal, kHighestRarity)};
  }

  LetterModel letters;
  LetterModel prior;  // of a low order: what the acoustic model has learnt of the language too
};

}  // namespace decoder
