// Scores a text label by label, which gives a probability to words that the vocabulary lacks.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "decoder/labels.h"
#include "ngram/model.h"

namespace decoder {

// An n-gram model whose words are labels, the space among them.
struct LetterModel {
  ngram::Model model;
  std::vector<ngram::WordId> ids;  // each label's, in the model
};

struct SpellingModels {
  LetterModel letters;
  LetterModel prior;  // of a low order: what the acoustic model has learnt of the language too
};

// The latest labels, newest first, each plus one. Zero stands for what came before the text.
using LetterHistory = std::array<uint16_t, ngram::kMaxOrder - 1>;

void Append(LetterHistory& history, Label label);

struct LetterScore {
  float log_prob;
  float rarity;  // -ln P under the prior, less that of a usual letter
};

// Belongs to one search, for which it remembers the scores after recent histories.
class Speller {
 public:
  static constexpr float kHighestRarity = 4.5;

  explicit Speller(const SpellingModels& models);

  LetterScore Score(const LetterHistory& history, Label label);

 private:
  struct Row {
    bool is_used = false;
    LetterHistory history{};
    ngram::State letters, prior;
  };

  const SpellingModels* models_;
  std::vector<Row> rows_;
  std::vector<LetterScore> scores_;  // [row, label]
};

}  // namespace decoder
