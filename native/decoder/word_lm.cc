#include "decoder/word_lm.h"

#include <algorithm>
#include <cmath>

#include "decoder/labels.h"

namespace decoder {
namespace {

// Each costs a query. In raw text a common word has hundreds, nearly all of them rare.
constexpr size_t kMostVariants = 8;

}  // namespace

WordLm::WordLm(const ngram::Model& model, const std::vector<Variants>& variants) : model_(model) {
  respelt_.reserve(variants.size());
  for (const auto& [spelling, texts] : variants) {
    std::vector<ngram::WordId> words;
    for (const std::string& text : texts) {
      if (const ngram::WordId word = model_.Index(text); word != ngram::kUnknown) {
        words.push_back(word);
      }
    }
    if (words.size() > kMostVariants) {
      std::stable_sort(words.begin(), words.end(), [this](ngram::WordId a, ngram::WordId b) {
        return UnigramLogProb(a) > UnigramLogProb(b);
      });
      words.resize(kMostVariants);
    }
    if (words.size() == 1) respelt_[spelling] = words[0];
    if (words.size() <= 1) continue;
    respelt_[spelling] = word_count() + static_cast<ngram::WordId>(groups_.size());
    groups_.push_back(std::move(words));
  }
}

ngram::WordId WordLm::Index(const std::string& spelling) const {
  const auto found = respelt_.empty() ? respelt_.end() : respelt_.find(spelling);
  return found == respelt_.end() ? model_.Index(spelling) : found->second;
}

double WordLm::SumOver(const std::vector<ngram::WordId>& words, const ngram::State& in,
                       ngram::State* out) const {
  double sum = -HUGE_VAL, best = -HUGE_VAL;
  for (const ngram::WordId word : words) {
    ngram::State after;
    const double log_prob = kLn10 * model_.Score(in, word, &after);
    sum = LogAdd(sum, log_prob);
    if (log_prob > best) best = log_prob, *out = after;
  }
  return std::min(sum, 0.0);
}

}  // namespace decoder
