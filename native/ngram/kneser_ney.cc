#include "ngram/kneser_ney.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

namespace ngram {
namespace {

using Run = SortedText::Run;

constexpr uint32_t kNone = UINT32_MAX;
constexpr size_t kBatchSize = 256;

float Log10(double value) { return std::max(static_cast<float>(std::log10(value)), kImpossible); }

// Chen and Goodman's equation 26. `with_count[k]` n-grams have the adjusted count k.
std::optional<std::array<double, 4>> SolveDiscounts(const std::array<uint64_t, 5>& with_count) {
  if (!with_count[1] || !with_count[2] || !with_count[3]) return std::nullopt;
  const double y = with_count[1] / (with_count[1] + 2.0 * with_count[2]);
  std::array<double, 4> discounts{};
  for (int k = 1; k <= 3; ++k) {
    discounts[k] = k - (k + 1) * y * with_count[k + 1] / with_count[k];
    // lmplz accepts zero, which can leave a context nothing to back off with.
    if (discounts[k] < 1e-9) return std::nullopt;
  }
  return discounts;
}

// lmplz tallies the n-grams that it meets last by their plain counts, not their adjusted ones.
// On a small text that shows in the fourth digit of every probability, so we do the same. They are
// those that end where the text is greatest, read backwards in the corpus's own word numbers.
uint32_t LastPositionInLmplz(const LargeVector<WordId>& tokens, int order) {
  uint32_t last = 0;
  for (uint32_t position = 1; position < tokens.size(); ++position) {
    for (int back = 0; back < order; ++back) {
      const WordId word = tokens[position - back], rival = tokens[last - back];
      if (word > rival) last = position;
      if (word != rival || word == kCorpusBegin) break;
    }
  }
  return last;
}

std::vector<uint64_t> Checked(std::vector<uint64_t> thresholds) {
  if (thresholds.size() < 2 || thresholds.size() > kMaxOrder ||
      !std::is_sorted(thresholds.begin(), thresholds.end())) {
    throw std::invalid_argument("there must be 2 to 6 thresholds that do not decrease");
  }
  return thresholds;
}

}  // namespace

// Sums over the n-grams that start with one (n - 1)-gram.
struct KneserNey::Context {
  double discounted = 0;
  uint32_t total = 0;
  bool is_extended = false;  // by an n-gram that the table holds

  double Interpolate(const Run& run, double discount, double lower) const {
    return (run.adjusted - discount + discounted * lower) / total;
  }
  float Backoff() const {
    const float backoff = total ? Log10(discounted / total) : 0;
    return backoff == 0 && !is_extended ? kNeverContext : backoff;
  }
};

struct KneserNey::Ngram {
  Run run;
  uint32_t context;  // the indices of the (n - 1)-grams without its last word
  uint32_t suffix;   // and without its first
};

KneserNey::KneserNey(const Corpus& corpus, std::vector<uint64_t> thresholds,
                     const std::vector<WordId>& vocabulary)
    : corpus_(corpus),
      thresholds_(Checked(std::move(thresholds))),
      ranks_(RankWords(vocabulary)),
      text_(corpus, ranks_, static_cast<int>(thresholds_.size())) {
  const auto order = static_cast<int>(thresholds_.size());
  const LargeVector<uint32_t>& positions = text_.positions();
  const auto last =
      std::find(positions.begin(), positions.end(), LastPositionInLmplz(corpus.tokens(), order));
  for (int n = 1; n <= order; ++n)
    TakeStatistics(n, static_cast<uint32_t>(last - positions.begin()));
}

std::vector<WordId> KneserNey::RankWords(const std::vector<WordId>& vocabulary) {
  std::vector<WordId> listed{kUnknown, kCorpusBegin, kCorpusEnd};
  for (const WordId word : vocabulary) {
    if (word > kCorpusEnd && corpus_.counts().at(word) > thresholds_[0]) listed.push_back(word);
  }
  std::vector<std::string> texts;
  for (const WordId word : listed) texts.push_back(corpus_.words()[word]);

  std::vector<WordId> ranks(corpus_.words().size(), kNone);
  for (const size_t place : OrderOfIds(texts)) {
    if (ranks[listed[place]] != kNone) continue;
    ranks[listed[place]] = static_cast<WordId>(words_.size());
    words_.push_back(std::move(texts[place]));
  }
  auto next = static_cast<WordId>(words_.size());
  for (WordId& rank : ranks) rank = rank == kNone ? next++ : rank;
  return ranks;
}

void KneserNey::TakeStatistics(int n, uint32_t last_in_lmplz) {
  std::array<uint64_t, 5> with_count{};
  uint64_t unpruned = 0;
  text_.ForEachNgram(n, [&](const Run& run) {
    const bool is_last = run.begin <= last_in_lmplz && last_in_lmplz < run.end;
    const uint32_t count = is_last ? run.count() : run.adjusted;
    if (count < with_count.size()) ++with_count[count];
    unpruned += !IsPruned(n, run);
  });
  const std::optional<Discounts> solved = SolveDiscounts(with_count);
  if (!solved && unpruned) fallback_orders_.push_back(n);
  discounts_.push_back(solved.value_or(Discounts{0, 0.5, 1, 1.5}));
  unpruned_counts_.push_back(unpruned);
}

bool KneserNey::IsPruned(int n, const Run& run) const {
  return run.count() <= thresholds_[n - 1] &&
         (n > 1 || corpus_.tokens()[text_.positions()[run.begin]] != kCorpusEnd);
}

double KneserNey::Discount(int n, const Run& run) const {
  return IsPruned(n, run) ? run.adjusted : discounts_[n - 1][std::min(run.adjusted, 3u)];
}

uint64_t KneserNey::PeakBytes() const {
  constexpr uint64_t kBytesInLevel = 16;
  uint64_t table = 0, lower = 0, peak = 0;
  for (const uint64_t count : unpruned_counts_) {
    table += count * kBytesInLevel;
    peak = std::max(peak, table + count * sizeof(Ngram) + lower * sizeof(Context));
    lower = count;
  }
  return corpus_.tokens().size() * kBytesPerToken + peak;
}

Table KneserNey::Estimate() const {
  // The index of the n-gram that ends at each position, in the order last estimated.
  LargeVector<uint32_t> ending_at(corpus_.tokens().size());
  std::transform(corpus_.tokens().begin(), corpus_.tokens().end(), ending_at.begin(),
                 [&](WordId word) { return ranks_[word] < words_.size() ? ranks_[word] : kNone; });

  Table table{words_, {EstimateUnigrams()}};
  for (int n = 2; n <= static_cast<int>(thresholds_.size()); ++n) {
    Level level = EstimateLevel(n, table.levels.back(), ending_at);
    if (level.size() == 0 && n > 2) break;
    table.levels.push_back(std::move(level));
  }
  table.levels.back().backoffs.clear();
  table.levels.back().first_child.clear();
  for (Level& level : table.levels) {
    for (float& prob : level.probs) prob = std::min(Log10(prob), 0.0f);
  }
  return table;
}

// Here and in EstimateLevel, probabilities are not yet logarithms.
Level KneserNey::EstimateUnigrams() const {
  Context all;
  text_.ForEachNgram(1, [&](const Run& run) {
    all.discounted += Discount(1, run);
    all.total += run.adjusted;
  });
  const double uniform = 1.0 / (unpruned_counts_[0] + 1);  // with <unk>, without <s>

  Level level;
  level.words.resize(words_.size());
  std::iota(level.words.begin(), level.words.end(), 0);
  level.probs.resize(words_.size());
  level.probs[kUnknown] = static_cast<float>(all.Interpolate({}, 0, uniform));
  level.probs[ranks_[kCorpusBegin]] = 1;
  text_.ForEachNgram(1, [&](const Run& run) {
    const WordId id = ranks_[corpus_.tokens()[text_.positions()[run.begin]]];
    if (id >= words_.size()) return;
    level.probs[id] = static_cast<float>(all.Interpolate(run, Discount(1, run), uniform));
  });
  return level;
}

// The n-grams to keep. All of them, kept or not, are added to their contexts.
LargeVector<KneserNey::Ngram> KneserNey::ListNgrams(int n, const LargeVector<uint32_t>& ending_at,
                                                    LargeVector<Context>& contexts) const {
  LargeVector<Ngram> kept;
  kept.reserve(unpruned_counts_[n - 1]);
  std::vector<Ngram> batch;
  // Each step is a cache miss. In a loop of its own, the processor can wait for many at once.
  const auto finish_batch = [&] {
    for (Ngram& ngram : batch) {
      const uint32_t position = text_.positions()[ngram.run.begin];
      ngram.context = ending_at[position - 1];
      ngram.suffix = ending_at[position];
    }
    size_t size = 0;
    for (const Ngram ngram : batch) {
      batch[size] = ngram;
      size += ngram.context != kNone;
    }
    batch.resize(size);
    for (const Ngram& ngram : batch) contexts[ngram.context].total += ngram.run.adjusted;
    for (const Ngram& ngram : batch) {
      contexts[ngram.context].discounted += Discount(n, ngram.run);
      if (ngram.suffix == kNone || IsPruned(n, ngram.run)) continue;
      contexts[ngram.context].is_extended = true;
      kept.push_back(ngram);
    }
    batch.clear();
  };
  text_.ForEachNgram(n, [&](const Run& run) {
    batch.push_back({run, kNone, kNone});
    if (batch.size() == kBatchSize) finish_batch();
  });
  finish_batch();
  return kept;
}

// Also gives `lower` its back-offs and children, and moves `ending_at` up to this order.
Level KneserNey::EstimateLevel(int n, Level& lower, LargeVector<uint32_t>& ending_at) const {
  const LargeVector<uint32_t>& positions = text_.positions();
  LargeVector<Context> contexts(lower.size());
  const LargeVector<Ngram> ngrams = ListNgrams(n, ending_at, contexts);

  Level level;
  level.words.resize(ngrams.size());
  std::transform(ngrams.begin(), ngrams.end(), level.words.begin(), [&](const Ngram& ngram) {
    return corpus_.tokens()[positions[ngram.run.begin] + 1 - n];
  });
  for (WordId& word : level.words) word = ranks_[word];
  level.probs.resize(ngrams.size());
  std::transform(ngrams.begin(), ngrams.end(), level.probs.begin(), [&](const Ngram& ngram) {
    return static_cast<float>(contexts[ngram.context].Interpolate(
        ngram.run, discounts_[n - 1][std::min(ngram.run.adjusted, 3u)], lower.probs[ngram.suffix]));
  });

  lower.first_child.resize(lower.size() + 1);
  for (const Ngram& ngram : ngrams) ++lower.first_child[ngram.suffix + 1];
  std::partial_sum(lower.first_child.begin(), lower.first_child.end(), lower.first_child.begin());
  lower.backoffs.reserve(contexts.size());
  for (const Context& context : contexts) lower.backoffs.push_back(context.Backoff());

  if (n == static_cast<int>(thresholds_.size())) return level;
  std::fill(ending_at.begin(), ending_at.end(), kNone);
  for (uint32_t index = 0; index < ngrams.size(); ++index) {
    const Run& run = ngrams[index].run;
    for (uint32_t i = run.begin; i < run.end; ++i) ending_at[positions[i]] = index;
  }
  return level;
}

}  // namespace ngram
