// A scorer's n-gram model, with its words as the acoustic model spells them.
#pragma once

#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ngram/model.h"

namespace decoder {

constexpr double kLn10 = 2.302585092994046;

// A spelling, and the words of the n-gram model that it stands for, such as "The" and "the,".
using Variants = std::pair<std::string, std::vector<std::string>>;

class WordLm {
 public:
  WordLm(const ngram::Model& model, const std::vector<Variants>& variants);

  ngram::WordId word_count() const { return model_.word_count(); }
  ngram::State BeginSentence() const { return model_.BeginSentence(); }

  // ngram::kUnknown for a word that it lacks. Ids from word_count() up stand for several words.
  ngram::WordId Index(const std::string& spelling) const;

  // ln P(word | in). Variants add up, and the likeliest of them becomes the history.
  double LogProb(const ngram::State& in, ngram::WordId word, ngram::State* out) const {
    if (word < model_.word_count()) return kLn10 * model_.Score(in, word, out);
    return SumOver(groups_[word - model_.word_count()], in, out);
  }

  double UnigramLogProb(ngram::WordId word) const {
    ngram::State after;
    return LogProb({}, word, &after);
  }

 private:
  double SumOver(const std::vector<ngram::WordId>& words, const ngram::State& in,
                 ngram::State* out) const;

  ngram::Model model_;
  std::unordered_map<std::string, ngram::WordId> respelt_;
  std::vector<std::vector<ngram::WordId>> groups_;
};

}  // namespace decoder
