#include "decoder/text_model.h"

#include <algorithm>
#include <string>
#include <utility>

namespace decoder {
namespace {

// Less than it costs to make a label up where the audio has none.
constexpr double kMostBoostPerLabel = 3;

// The words or characters of a phrase, as an acceptor spells them.
std::vector<ngram::Spelling> UnitsOf(const HotPhrase& phrase, const Labels& labels,
                                     bool by_character) {
  std::vector<ngram::Spelling> units;
  bool follows_space = true;
  for (const Label label : phrase.labels) {
    if (label != labels.space) {
      const bool starts_character = !IsContinuationByte(labels.bytes[label].front());
      if (follows_space || (by_character && starts_character)) units.emplace_back();
      units.back().push_back(label + 1);
    }
    follows_space = label == labels.space;
  }
  return units;
}

std::optional<Lexicon> HotLexicon(const std::vector<HotPhrase>& phrases, const Labels& labels,
                                  const Language* language) {
  if (!language) return std::nullopt;
  std::vector<ngram::Spelling> units;
  for (const HotPhrase& phrase : phrases) {
    if (phrase.boost <= 0) continue;
    for (auto& unit : UnitsOf(phrase, labels, language->by_character)) units.push_back(unit);
  }
  if (units.empty()) return std::nullopt;
  const ngram::AcceptorArrays built = ngram::BuildAcceptor(std::move(units));
  return Lexicon(
      {built.states.data(), built.states.size(), built.arcs.data(), built.arcs.size(), built.start},
      labels, language->model);
}

// A boost may cancel the language model's objection and outvote doubtful audio. Any more, and the
// best hypothesis would be the phrase over and over.
std::vector<HotPhrase> Capped(std::vector<HotPhrase> phrases, const Labels& labels,
                              const Language* language, double alpha) {
  for (HotPhrase& phrase : phrases) {
    double most = 0;
    for (const auto& unit : UnitsOf(phrase, labels, language && language->by_character)) {
      std::string spelling;
      for (const Label label : unit) spelling += labels.bytes[label - 1];
      most += kMostBoostPerLabel * static_cast<double>(unit.size());
      if (!language) continue;
      most -= alpha * language->model.UnigramLogProb(language->model.Index(spelling));
    }
    phrase.boost = std::min(phrase.boost, most);
  }
  return phrases;
}

}  // namespace

TextModel::TextModel(Labels all_labels, const Language* language_model, const Weights& its_weights,
                     const std::vector<HotPhrase>& phrases)
    : labels(std::move(all_labels)),
      language(language_model),
      weights(its_weights),
      hot_lexicon(HotLexicon(phrases, labels, language)),
      hot_phrases(Capped(phrases, labels, language, weights.alpha), labels.space) {}

}  // namespace decoder
