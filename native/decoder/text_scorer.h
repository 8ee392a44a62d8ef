// The part of a hypothesis's score that depends on its text alone: alpha ln P_lm + beta * units
// + boosts. A unit is a word, or for a bytes-mode scorer a character. As in DeepSpeech, the text
// follows <s>, its last word counts without a space after it, and </s> is not scored.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "decoder/text_model.h"

namespace decoder {

// The words before a unit, as far as the language model can tell them apart.
struct Context {
  uint64_t hash = 0;
  ngram::State state;
};

struct TextState {
  double score = 0;         // of the finished units and phrases
  float unit_estimate = 0;  // of the unit being spelt
  float phrase_credit = 0;  // for the hot phrase being spelt
  float novel_log_prob =
      0;                // that the word is a new one that starts so, if there is a character LM
  uint32_t length = 0;  // labels in the unit being spelt
  Lexicon::Node node = Lexicon::kRoot, hot_node = Lexicon::kRoot;
  HotPhrases::State phrase = HotPhrases::kStart;
  CharacterLm::State letters;
  uint32_t unit_hash = 0;     // of the labels in the unit, if no lexicon follows them
  uint8_t awaited_bytes = 0;  // to end the character being spelt
  bool follows_space = true;
  Context context;

  // What hypotheses are ranked by during the search. Estimates never reach a final score.
  double outlook() const { return score + unit_estimate + phrase_credit; }
};

struct UnitScore {
  bool is_allowed;
  double score;
  Context context;  // after the unit
};

// Belongs to one search, for which it remembers recent language model queries.
class TextScorer {
 public:
  explicit TextScorer(const TextModel& model);

  TextState Start();

  // These give false, and spoil `text`, where the vocabulary or UTF-8 forbids the label.
  bool AddLetter(TextState& text, Label label);
  bool AddSpace(TextState& text, const UnitScore& unit);

  bool EndsCharacterUnit(const TextState& text) const {
    return language_ && language_->by_character && text.awaited_bytes == 0;
  }

  // Whether ScoreUnit needs the unit's text, because no lexicon has followed it.
  bool NeedsSpelling(const TextState& text) const;
  UnitScore ScoreUnit(const TextState& text, const std::string& spelling);
  void EndUnit(TextState& text, const UnitScore& unit) const;
  double FinalScore(TextState text, const UnitScore& unit) const;

  // Equal for texts that gain alike by every continuation.
  uint64_t EndingHash(const TextState& text) const;

  // Upper bounds on the outlook after one more label.
  double BestOutlookAfterLetter(const TextState& text) const;
  double BestOutlookAfterSpace(const TextState& text) const;

 private:
  struct Query {
    uint64_t key = 0;  // a hash of the context and the word
    float log_prob = 0;
    Context next;
  };

  double BestPhraseOutlook(const TextState& text) const {
    return std::max<double>(text.phrase_credit, model_->hot_phrases.best_next(text.phrase));
  }
  void FollowPhrases(TextState& text, Label label) const;
  void StartWord(TextState& text);
  void Spell(TextState& text, Label label) const;
  double MixedLogProb(const TextState& text, ngram::WordId word);
  double Weighted(double log_prob) const;
  double EstimateLogProb(const TextState& text) const;
  double SpellingCost(uint32_t length) const;
  const Query& Ask(const Context& context, ngram::WordId word);

  const TextModel* model_;
  const Language* language_;  // null without a scorer
  double best_unit_score_ = 0, best_letter_score_ = 0, unknown_log_prob_ = 0,
         log_vocabulary_size_ = 0;
  ngram::WordId space_word_ = ngram::kUnknown;  // in a character model that has one
  std::vector<Query> recent_;
  const CharacterLm* character_lm_ = nullptr;
};

}  // namespace decoder
