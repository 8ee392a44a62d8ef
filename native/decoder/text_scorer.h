// The part of a hypothesis's score that depends on its text alone: alpha ln P_lm + beta * units
// + boosts. A unit is a word, or for a bytes-mode scorer a character. As in DeepSpeech, the text
// follows <s>, its last word counts without a space after it, and </s> is not scored.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "decoder/text_model.h"

namespace decoder {

struct TextState {
  double score = 0;          // of the finished units and phrases
  float unit_estimate = 0;   // of the unit being spelt
  float phrase_credit = 0;   // for the hot phrase being spelt
  float novel_log_prob = 0;  // that the word is a new one that starts so, if there is a speller
  uint32_t length = 0;       // labels in the unit being spelt
  Lexicon::Node node = Lexicon::kRoot, hot_node = Lexicon::kRoot;
  HotPhrases::State phrase = HotPhrases::kStart;
  LetterHistory letters{};
  uint8_t awaited_bytes = 0;  // to end the character being spelt
  bool follows_space = true;
  ngram::State context;

  // What hypotheses are ranked by during the search. Estimates never reach a final score.
  double outlook() const { return score + unit_estimate + phrase_credit; }

  // Equal for texts that score every continuation alike, but for `novel_log_prob`.
  uint64_t EndingHash() const {
    uint64_t hash = Chain(Chain(Chain(context.Hash(), node), hot_node), phrase);
    for (const uint16_t letter : letters) hash = (hash + letter) * 0x9E3779B97F4A7C15;
    return hash;
  }
};

struct UnitScore {
  bool is_allowed;
  double score;
  ngram::State context;  // after the unit
};

// Belongs to one search, for which it remembers recent language model queries.
class TextScorer {
 public:
  explicit TextScorer(const TextModel& model);

  TextState Start() const;
  bool spells() const { return speller_.has_value(); }

  // These give nothing where the vocabulary, or UTF-8, forbids the label.
  std::optional<TextState> AfterLetter(TextState text, Label label);
  std::optional<TextState> AfterSpace(const TextState& text, const UnitScore& unit);

  bool EndsCharacterUnit(const TextState& text) const {
    return language_ && language_->by_character && text.awaited_bytes == 0;
  }

  // Whether ScoreUnit needs the unit's text, because no lexicon has followed it.
  bool NeedsSpelling(const TextState& text) const;
  UnitScore ScoreUnit(const TextState& text, std::string_view spelling);
  TextState AfterUnit(TextState text, const UnitScore& unit) const;
  double FinalScore(const TextState& text, const UnitScore& unit) const;

  // Upper bounds on the outlook after one more label.
  double BestOutlookAfterAny(const TextState& text) const {
    return text.score + best_unit_score_ + best_letter_score_ + BestPhraseOutlook(text);
  }
  double BestOutlookAfterLetter(const TextState& text) const {
    if (text.length == 0 || language_->by_character) return BestOutlookAfterAny(text);
    return text.score + text.unit_estimate + best_letter_score_ + BestPhraseOutlook(text);
  }

 private:
  struct Query {
    ngram::State context;
    ngram::WordId word = Lexicon::kNoWord;
    float log_prob = 0;
    ngram::State next;
  };

  double BestPhraseOutlook(const TextState& text) const {
    return std::max<double>(text.phrase_credit, model_->hot_phrases.best_next(text.phrase));
  }
  void FollowPhrases(TextState& text, Label label) const;
  void Spell(TextState& text, Label label);
  double MixedLogProb(const TextState& text, ngram::WordId word);
  double Weighted(double log_prob) const;
  double EstimateLogProb(const TextState& text) const;
  double SpellingCost(uint32_t length) const;
  const Query& Ask(const ngram::State& context, ngram::WordId word);

  const TextModel* model_;
  const Language* language_;  // null without a scorer
  double best_unit_score_ = 0, best_letter_score_ = 0, unknown_log_prob_ = 0,
         log_vocabulary_size_ = 0;
  ngram::WordId space_word_ = ngram::kUnknown;  // in a character model that has one
  std::vector<Query> recent_;
  std::optional<Speller> speller_;
};

}  // namespace decoder
