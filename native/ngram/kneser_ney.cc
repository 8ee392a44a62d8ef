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
  if (thresholds.size() < 2 || thresholds.size() > kMaxStoredOrder ||
      !std::is_sorted(thresholds.begin(), thresholds.end())) {
    throw std::invalid_argument("there must be 2 to 12 thresholds that do not decrease");
  }
  return thresholds;
}

}  // namespace

Smoothing::Smoothing(const Corpus& corpus, std::vector<uint64_t> its_thresholds,
                     const std::vector<WordId>& vocabulary, uint64_t its_padded_size)
    : thresholds(Checked(std::move(its_thresholds))),
      padded_size(its_padded_size),
      ranks(corpus.words().size(), kNone) {
  std::vector<WordId> listed{kUnknown, kCorpusBegin, kCorpusEnd};
  for (const WordId word : vocabulary) {
    if (word > kCorpusEnd && corpus.counts().at(word) > thresholds[0]) listed.push_back(word);
  }
  std::vector<std::string> texts;
  for (const WordId word : listed) texts.push_back(corpus.words()[word]);

  for (const size_t place : OrderOfIds(texts)) {
    if (ranks[listed[place]] != kNone) continue;
    ranks[listed[place]] = static_cast<WordId>(words.size());
    words.push_back(std::move(texts[place]));
  }
  auto next = static_cast<WordId>(words.size());
  for (WordId& rank : ranks) rank = rank == kNone ? next++ : rank;
}

void Smoothing::AddOrder(const Statistics& statistics) {
  const auto solved = SolveDiscounts(statistics.with_count);
  discounts.push_back(solved.value_or(std::array<double, 4>{0, 0.5, 1, 1.5}));
  unpruned_counts.push_back(statistics.unpruned);
  if (!solved && statistics.unpruned) fallback_orders.push_back(static_cast<int>(discounts.size()));
}

float StoredProb(float prob) { return std::min(Log10(prob), 0.0f); }

float StoredBackoff(double backoff, bool is_extended) {
  const float stored = Log10(backoff);
  return stored == 0 && !is_extended ? kNeverContext : stored;
}

// Sums over the n-grams that start with one (n - 1)-gram.
struct KneserNey::Context {
  double discounted = 0;
  uint32_t total = 0;
  bool is_extended = false;  // by an n-gram that the table holds

  double Interpolate(const Run& run, double discount, double lower) const {
    return (run.adjusted - discount + discounted * lower) / total;
  }
  float Backoff() const { return StoredBackoff(total ? discounted / total : 1, is_extended); }
};

struct KneserNey::Listed {
  Run run;
  uint32_t context;  // the indices of the (n - 1)-grams without its last word
  uint32_t suffix;   // and without its first
};

KneserNey::KneserNey(const Corpus& corpus, std::vector<uint64_t> thresholds,
                     const std::vector<WordId>& vocabulary, uint64_t private_sentences,
                     uint64_t padded_size)
    : corpus_(corpus),
      smoothing_(corpus, std::move(thresholds), vocabulary, padded_size),
      text_(corpus, smoothing_.ranks, smoothing_.order()),
      private_(corpus, private_sentences) {
  const int order = smoothing_.order();
  const LargeVector<uint32_t>& positions = text_.positions();
  const auto last =
      std::find(positions.begin(), positions.end(), LastPositionInLmplz(corpus.tokens(), order));
  for (int n = 1; n <= order; ++n)
    TakeStatistics(n, static_cast<uint32_t>(last - positions.begin()));
}

void KneserNey::TakeStatistics(int n, uint32_t last_in_lmplz) {
  Smoothing::Statistics statistics;
  text_.ForEachNgram(n, [&](const Run& run) {
    const bool is_last = run.begin <= last_in_lmplz && last_in_lmplz < run.end;
    statistics.Add(is_last ? run.count() : run.adjusted, IsPruned(n, run));
  });
  smoothing_.AddOrder(statistics);
}

bool KneserNey::IsPruned(int n, const Run& run) const {
  if (n > 1 && private_.OneHoldsAll(&text_.positions()[run.begin], run.count())) return true;
  return run.count() <= smoothing_.thresholds[n - 1] &&
         (n > 1 || corpus_.tokens()[text_.positions()[run.begin]] != kCorpusEnd);
}

double KneserNey::Discount(int n, const Run& run) const {
  return smoothing_.Discount(n, run.adjusted, IsPruned(n, run));
}

uint64_t KneserNey::PeakBytes() const {
  constexpr uint64_t kBytesInLevel = 16;
  uint64_t table = 0, lower = 0, peak = 0;
  for (const uint64_t count : smoothing_.unpruned_counts) {
    table += count * kBytesInLevel;
    peak = std::max(peak, table + count * sizeof(Listed) + lower * sizeof(Context));
    lower = count;
  }
  return corpus_.tokens().size() * kBytesPerToken + peak;
}

Table KneserNey::Estimate() const {
  // The index of the n-gram that ends at each position, in the order last estimated.
  LargeVector<uint32_t> ending_at(corpus_.tokens().size());
  std::transform(
      corpus_.tokens().begin(), corpus_.tokens().end(), ending_at.begin(), [&](WordId word) {
        return smoothing_.ranks[word] < smoothing_.words.size() ? smoothing_.ranks[word] : kNone;
      });

  Table table(smoothing_.words, {EstimateUnigrams()});
  for (int n = 2; n <= smoothing_.order(); ++n) {
    Level level = EstimateLevel(n, table.levels.back(), ending_at);
    if (level.size() == 0 && n > 2) break;
    table.levels.push_back(std::move(level));
  }
  table.levels.back().backoffs.clear();
  table.levels.back().first_child.clear();
  for (Level& level : table.levels) {
    for (float& prob : level.probs) prob = StoredProb(prob);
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
  const double uniform = smoothing_.Uniform();

  Level level;
  level.words.resize(smoothing_.words.size());
  std::iota(level.words.begin(), level.words.end(), 0);
  level.probs.resize(smoothing_.words.size());
  level.probs[kUnknown] = static_cast<float>(all.Interpolate({}, 0, uniform));
  level.probs[smoothing_.ranks[kCorpusBegin]] = 1;
  text_.ForEachNgram(1, [&](const Run& run) {
    const WordId id = smoothing_.ranks[corpus_.tokens()[text_.positions()[run.begin]]];
    if (id >= smoothing_.words.size()) return;
    level.probs[id] = static_cast<float>(all.Interpolate(run, Discount(1, run), uniform));
  });
  return level;
}

// The n-grams to keep. All of them, kept or not, are added to their contexts.
LargeVector<KneserNey::Listed> KneserNey::ListNgrams(int n, const LargeVector<uint32_t>& ending_at,
                                                     LargeVector<Context>& contexts) const {
  LargeVector<Listed> kept;
  kept.reserve(smoothing_.unpruned_counts[n - 1]);
  std::vector<Listed> batch;
  // Each step is a cache miss. In a loop of its own, the processor can wait for many at once.
  const auto finish_batch = [&] {
    for (Listed& ngram : batch) {
      const uint32_t position = text_.positions()[ngram.run.begin];
      ngram.context = ending_at[position - 1];
      ngram.suffix = ending_at[position];
    }
    size_t size = 0;
    for (const Listed ngram : batch) {
      batch[size] = ngram;
      size += ngram.context != kNone;
    }
    batch.resize(size);
    for (const Listed& ngram : batch) contexts[ngram.context].total += ngram.run.adjusted;
    for (const Listed& ngram : batch) {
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
  const LargeVector<Listed> ngrams = ListNgrams(n, ending_at, contexts);

  Level level;
  level.words.resize(ngrams.size());
  std::transform(ngrams.begin(), ngrams.end(), level.words.begin(), [&](const Listed& ngram) {
    return corpus_.tokens()[positions[ngram.run.begin] + 1 - n];
  });
  for (WordId& word : level.words) word = smoothing_.ranks[word];
  level.probs.resize(ngrams.size());
  std::transform(ngrams.begin(), ngrams.end(), level.probs.begin(), [&](const Listed& ngram) {
    return static_cast<float>(contexts[ngram.context].Interpolate(
        ngram.run, smoothing_.Discount(n, ngram.run.adjusted, false), lower.probs[ngram.suffix]));
  });

  lower.first_child.resize(lower.size() + 1);
  for (const Listed& ngram : ngrams) ++lower.first_child[ngram.suffix + 1];
  std::partial_sum(lower.first_child.begin(), lower.first_child.end(), lower.first_child.begin());
  lower.backoffs.reserve(contexts.size());
  for (const Context& context : contexts) lower.backoffs.push_back(context.Backoff());

  if (n == smoothing_.order()) return level;
  std::fill(ending_at.begin(), ending_at.end(), kNone);
  for (uint32_t index = 0; index < ngrams.size(); ++index) {
    const Run& run = ngrams[index].run;
    for (uint32_t i = run.begin; i < run.end; ++i) ending_at[positions[i]] = index;
  }
  return level;
}

}  // namespace ngram
