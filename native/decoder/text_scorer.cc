#include "decoder/text_scorer.h"

#include <cmath>

namespace decoder {
namespace {

constexpr size_t kRecentQueries = 256;
constexpr uint32_t kLongestWord = 200;  // in labels; no more than Trail::kRemembered

// Without a lexicon, the ln P that each of a word's first labels is guessed to cost.
constexpr double kGuessPerLabel = 1.5;
constexpr uint32_t kUsualLength = 8;

// Quantisation can leave a word no more than <unk> has. It keeps this share even so.
constexpr double kLeastOwnShare = 0.05;

// Counts down the bytes of a UTF-8 character. False if `bytes` cannot come next.
bool FollowUtf8(std::string_view bytes, uint8_t& awaited) {
  for (const char each : bytes) {
    const auto byte = static_cast<uint8_t>(each);
    const bool continues = IsContinuationByte(each);
    if (continues != (awaited > 0) || byte == 0xC0 || byte == 0xC1 || byte > 0xF4) return false;
    awaited = static_cast<uint8_t>(continues ? awaited - 1
                                             : (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0));
  }
  return true;
}

Lexicon::Node Follow(const std::optional<Lexicon>& lexicon, Lexicon::Node node, Label label) {
  return lexicon ? lexicon->Next(node, label) : Lexicon::kOutside;
}

ngram::WordId WordAt(const std::optional<Lexicon>& lexicon, Lexicon::Node node) {
  return lexicon ? lexicon->word(node) : Lexicon::kNoWord;
}

}  // namespace

TextScorer::TextScorer(const TextModel& model) : model_(&model), language_(model.language) {
  if (!language_) return;
  best_unit_score_ = std::max(model.weights.beta, 0.0);
  unknown_log_prob_ = language_->model.UnigramLogProb(ngram::kUnknown);
  log_vocabulary_size_ = std::log(static_cast<double>(language_->model.word_count()));
  if (language_->by_character) space_word_ = language_->model.Index(" ");
  recent_.resize(kRecentQueries);
  if (!language_->character_lm) return;
  character_lm_ = &*language_->character_lm;
  const Weights& weights = model.weights;
  best_letter_score_ = weights.alpha * (std::max(weights.letter_bonus, 0.0) +
                                        weights.letter_prior * CharacterLm::kHighestRarity);
}

TextState TextScorer::Start() {
  TextState text;
  if (language_) {
    const ngram::State begin = language_->model.BeginSentence();
    text.context = {begin.Hash(), begin};
  }
  if (character_lm_) {
    text.letters = character_lm_->Start();
    StartWord(text);
  }
  FollowPhrases(text, model_->labels.space);
  return text;
}

bool TextScorer::AddLetter(TextState& text, Label label) {
  if (language_) {
    text.node = Follow(language_->lexicon, text.node, label);
    text.hot_node = Follow(model_->hot_lexicon, text.hot_node, label);
    const bool is_outside = text.node == Lexicon::kOutside && text.hot_node == Lexicon::kOutside;
    if (language_->is_closed && is_outside) return false;
    if (language_->by_character && !FollowUtf8(model_->labels.bytes[label], text.awaited_bytes)) {
      return false;
    }
    if (!language_->lexicon) text.unit_hash = static_cast<uint32_t>(Chain(text.unit_hash, label));
    if (character_lm_) Spell(text, label);
    ++text.length;
    text.unit_estimate = static_cast<float>(Weighted(EstimateLogProb(text)));
  }
  text.follows_space = false;
  FollowPhrases(text, label);
  return true;
}

bool TextScorer::AddSpace(TextState& text, const UnitScore& unit) {
  if (text.follows_space) return true;
  if (!unit.is_allowed || text.awaited_bytes > 0) return false;
  EndUnit(text, unit);
  if (space_word_ != ngram::kUnknown) {
    const Query& query = Ask(text.context, space_word_);
    EndUnit(text, {true, Weighted(query.log_prob), query.next});
  }
  if (character_lm_) StartWord(text);
  text.follows_space = true;
  FollowPhrases(text, model_->labels.space);
  return true;
}

bool TextScorer::NeedsSpelling(const TextState& text) const {
  return text.length > 0 && text.length <= kLongestWord && !language_->lexicon;
}

UnitScore TextScorer::ScoreUnit(const TextState& text, const std::string& spelling) {
  // Only the end of the audio can cut a character short, and the text will leave it out.
  if (text.length == 0 || text.awaited_bytes > 0) return {true, text.unit_estimate, text.context};

  ngram::WordId word = WordAt(language_->lexicon, text.node);
  if (word == Lexicon::kNoWord) word = WordAt(model_->hot_lexicon, text.hot_node);
  if (word == Lexicon::kNoWord && !spelling.empty()) {
    if (const ngram::WordId found = language_->model.Index(spelling); found != ngram::kUnknown)
      word = found;
  }
  const bool is_known = word != Lexicon::kNoWord;
  if (character_lm_) {
    const double score = Weighted(MixedLogProb(text, word));
    return {true, score, Ask(text.context, is_known ? word : ngram::kUnknown).next};
  }
  const Query& query = Ask(text.context, is_known ? word : ngram::kUnknown);
  const double log_prob = query.log_prob - (is_known ? 0 : SpellingCost(text.length));
  return {is_known || !language_->is_closed, Weighted(log_prob), query.next};
}

void TextScorer::EndUnit(TextState& text, const UnitScore& unit) const {
  text.score += unit.score;
  text.context = unit.context;
  text.unit_estimate = 0;
  text.length = text.unit_hash = 0;
  text.node = text.hot_node = Lexicon::kRoot;
}

double TextScorer::FinalScore(TextState text, const UnitScore& unit) const {
  EndUnit(text, unit);
  if (!text.follows_space) FollowPhrases(text, model_->labels.space);
  return text.score;
}

uint64_t TextScorer::EndingHash(const TextState& text) const {
  uint64_t hash = text.context.hash;
  for (const uint64_t part :
       {uint64_t{text.node} << 32 | text.hot_node, uint64_t{text.phrase} << 32 | text.unit_hash,
        uint64_t{character_lm_ ? text.letters.letters : text.length}}) {
    hash = (hash ^ part) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  }
  return hash;
}

double TextScorer::BestOutlookAfterLetter(const TextState& text) const {
  double unit = text.unit_estimate;
  if (language_ && language_->by_character) {
    unit = best_unit_score_;
  } else if (language_ && text.length == 0) {
    unit = Weighted(EstimateLogProb(text));
  }
  return text.score + unit + best_letter_score_ + BestPhraseOutlook(text);
}

double TextScorer::BestOutlookAfterSpace(const TextState& text) const {
  if (text.follows_space) return text.outlook();
  double unit = best_unit_score_;
  // A word outside the lexicons gains nothing by ending.
  if (character_lm_ && text.node == Lexicon::kOutside && text.hot_node == Lexicon::kOutside) {
    unit = text.unit_estimate;
  }
  return text.score + unit + best_letter_score_ + BestPhraseOutlook(text);
}

void TextScorer::FollowPhrases(TextState& text, Label label) const {
  const HotPhrases& phrases = model_->hot_phrases;
  if (phrases.empty()) return;
  text.phrase = phrases.Next(text.phrase, label);
  text.score += phrases.boost(text.phrase);
  text.phrase_credit = static_cast<float>(phrases.credit(text.phrase));
}

// <unk> has the probability of one unseen word among V, so V times that is left for new words.
void TextScorer::StartWord(TextState& text) {
  const double left = Ask(text.context, ngram::kUnknown).log_prob + log_vocabulary_size_;
  text.novel_log_prob = static_cast<float>(std::min(left, 0.0));
  character_lm_->Spell(text.letters, model_->labels.space);
}

void TextScorer::Spell(TextState& text, Label label) const {
  const Weights& weights = model_->weights;
  const LetterScore letter = character_lm_->Spell(text.letters, label);
  text.novel_log_prob += letter.log_prob - static_cast<float>(weights.unknown_word_penalty);
  text.score += weights.alpha * (weights.letter_bonus + weights.letter_prior * letter.rarity);
}

// Kneser-Ney smoothing ends in a uniform distribution, which gives each word the probability of
// <unk>. The character LM takes its place.
double TextScorer::MixedLogProb(const TextState& text, ngram::WordId word) {
  CharacterLm::State letters = text.letters;
  const LetterScore end = character_lm_->Spell(letters, model_->labels.space);
  double log_prob = text.novel_log_prob + end.log_prob - model_->weights.unknown_word_penalty;
  if (word != Lexicon::kNoWord) {
    const double uniform = Ask(text.context, ngram::kUnknown).log_prob;
    const double own = Ask(text.context, word).log_prob;
    const bool is_only_hot = word == ngram::kUnknown;
    const double share = is_only_hot ? 1 : std::max(-std::expm1(uniform - own), kLeastOwnShare);
    log_prob = LogAdd(log_prob, own + std::log(share));
  }
  return std::min(log_prob, 0.0) + model_->weights.letter_prior * end.rarity;
}

double TextScorer::Weighted(double log_prob) const {
  return model_->weights.alpha * log_prob + model_->weights.beta;
}

// The best unigram that the unit can still become, so that hypotheses inside a word and after one
// compete fairly. It never rises as the unit grows.
double TextScorer::EstimateLogProb(const TextState& text) const {
  const bool has_penalty = !language_->is_closed && !character_lm_;
  double best = has_penalty ? unknown_log_prob_ - SpellingCost(text.length) : -HUGE_VAL;
  if (language_->lexicon && text.node != Lexicon::kOutside) {
    best = std::max<double>(best, language_->lexicon->best_log_prob(text.node));
  }
  if (model_->hot_lexicon && text.hot_node != Lexicon::kOutside) {
    best = std::max<double>(best, model_->hot_lexicon->best_log_prob(text.hot_node));
  }
  if (!language_->lexicon) {
    const uint32_t usual = std::min(text.length, kUsualLength);
    best = std::max(best, -kGuessPerLabel * usual -
                              model_->weights.unknown_word_penalty * (text.length - usual));
  }
  return character_lm_ ? std::min(LogAdd(best, text.novel_log_prob), 0.0) : best;
}

// <unk> has the probability of one unseen word among V, so all of them together have V times that.
// They share it by spelling: each label costs the penalty, and so does the word's end. A flat cost
// would reward running unknown words together. No word scores above <unk> itself.
double TextScorer::SpellingCost(uint32_t length) const {
  return std::max(0.0,
                  model_->weights.unknown_word_penalty * (length + 1.0) - log_vocabulary_size_);
}

const TextScorer::Query& TextScorer::Ask(const Context& context, ngram::WordId word) {
  const uint64_t key = Chain(context.hash, word);
  Query& query = recent_[key % kRecentQueries];
  if (query.key != key) {
    const double log_prob = language_->model.LogProb(context.state, word, &query.next.state);
    query.key = key;
    query.log_prob = static_cast<float>(log_prob);
    query.next.hash = query.next.state.Hash();
  }
  return query;
}

}  // namespace decoder
