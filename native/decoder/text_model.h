// All that a decoder knows about text. Immutable, and shared by its searches.
#pragma once

#include <optional>
#include <vector>

#include "decoder/character_lm.h"
#include "decoder/hot_phrases.h"
#include "decoder/labels.h"
#include "decoder/lexicon.h"
#include "decoder/word_lm.h"

namespace decoder {

// What a scorer's file holds. The models' bytes must outlive it.
struct Language {
  WordLm model;
  std::optional<Lexicon> lexicon;  // none if the model does not list its words
  bool by_character;               // whether the model's units are characters, not words
  bool is_closed;
  std::optional<CharacterLm> character_lm;  // only with an open lexicon, and labels with a space
};

struct Weights {
  double alpha, beta, unknown_word_penalty;
  double letter_bonus, letter_prior;  // these count only with a character LM
};

struct TextModel {
  // `language` may be null, and must otherwise outlive this.
  TextModel(Labels labels, const Language* language, const Weights& weights,
            const std::vector<HotPhrase>& phrases);

  Labels labels;
  const Language* language;
  Weights weights;
  std::optional<Lexicon> hot_lexicon;  // the units of favoured phrases, which count as known
  HotPhrases hot_phrases;
};

}  // namespace decoder
