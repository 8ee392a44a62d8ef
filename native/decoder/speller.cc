#include "decoder/speller.h"

#include <algorithm>

#include "decoder/lexicon.h"

namespace decoder {
namespace {

constexpr float kUsualSurprisal = 2.5;  // nats, of a letter after the one before it
constexpr LetterScore kNotAsked{1, 0};
constexpr size_t kRememberedScores = 1 << 15;

ngram::State StateAfter(const LetterModel& letters, const LetterHistory& history) {
  ngram::State state, next;
  for (int back = letters.model.order() - 2; back >= 0; --back) {
    if (history[back]) letters.model.Score(state, letters.ids[history[back] - 1], &next);
    state = history[back] ? next : letters.model.BeginSentence();
  }
  return state;
}

float LogProb(const LetterModel& letters, const ngram::State& state, Label label) {
  ngram::State next;
  const double log10_prob = letters.model.Score(state, letters.ids[label], &next);
  return static_cast<float>(std::min(kLn10 * log10_prob, 0.0));
}

}  // namespace

void Append(LetterHistory& history, Label label) {
  std::copy_backward(history.begin(), history.end() - 1, history.end());
  history[0] = static_cast<uint16_t>(label + 1);
}

Speller::Speller(const SpellingModels& models)
    : models_(&models),
      rows_(kRememberedScores / models.letters.ids.size() + 1),
      scores_(rows_.size() * models.letters.ids.size()) {}

LetterScore Speller::Score(const LetterHistory& history, Label label) {
  uint64_t hash = 0;
  for (const uint16_t each : history) hash = (hash + each) * 0x9E3779B97F4A7C15;
  const size_t place = (hash >> 32) * rows_.size() >> 32, labels = models_->letters.ids.size();
  Row& row = rows_[place];
  LetterScore* scores = &scores_[place * labels];
  if (!row.is_used || row.history != history) {
    row = {true, history, StateAfter(models_->letters, history),
           StateAfter(models_->prior, history)};
    std::fill_n(scores, labels, kNotAsked);
  }
  if (scores[label].log_prob == kNotAsked.log_prob) {
    const float rarity = -LogProb(models_->prior, row.prior, label) - kUsualSurprisal;
    scores[label] = {LogProb(models_->letters, row.letters, label),
                     std::min(rarity, kHighestRarity)};
  }
  return scores[label];
}

}  // namespace decoder
