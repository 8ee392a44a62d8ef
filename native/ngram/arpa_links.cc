// From the top order down, each n-gram mentions its two ends to the order below, where a sort
// brings the mentions of one n-gram together. From the bottom up, those that no line has listed
// then get their probabilities.
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "ngram/arpa.h"

namespace ngram {
namespace {

constexpr float kUnlisted = std::numeric_limits<float>::quiet_NaN();

// The first n words, moved `places` towards the front and round to the back.
SortKey Rotated(const SortKey& key, int n, int places) {
  SortKey rotated;
  for (int i = 0; i < n; ++i) rotated.Set(i, key[(i + places) % n]);
  return rotated;
}

SortKey Shortened(SortKey key, int n) {
  key.Set(n - 1, 0);
  return key;
}

std::string Spelt(const SortKey& key, int n, const std::vector<std::string>& words) {
  std::string text = words[key[0]];
  for (int i = 1; i < n; ++i) text = words[key[i]] + " " + text;
  return text;
}

}  // namespace

void NgramLinker::Mention::operator+=(const Mention& other) {
  if (other.flags & kListed) {
    if (flags & kListed) flags |= kListedTwice;
    prob = other.prob;
    backoff = other.backoff;
  }
  flags |= other.flags;
  children += other.children;
}

// Only one order is added to at a time. The rest of the memory is for merging another, and for
// the two sorts of unlisted n-grams.
void NgramLinker::BeginOrder() {
  if (!mentions_.empty()) mentions_.back().Finish();
  mentions_.emplace_back(order() + 1, memory_ / 8 * 5, make_);
}

void NgramLinker::Add(const SortKey& key, float prob, float backoff) {
  mentions_.back().Add(key, {Mention::kListed, 0, prob, backoff});
}

// Calls visit(key, sum of its mentions) in order.
template <typename Visit>
void NgramLinker::ForEachNgram(int n, Visit visit) const {
  std::optional<SortKey> current;
  Mention sum;
  mentions_[n - 1].ForEach([&](const SortKey& key, const Mention& mention) {
    if (current && *current < key) visit(*current, std::exchange(sum, {}));
    current = key;
    sum += mention;
  });
  if (current) visit(*current, sum);
}

// `unlisted` has the keys of the unlisted n-grams of the order above, sorted with their context
// first, and is replaced by those of this order. `context_backoffs` receives the back-off of each
// one's context, in the order of the trie.
Spool NgramLinker::CompleteOrder(int n, const std::vector<std::string>& words, Spool& unlisted,
                                 Spool& context_backoffs) {
  Spool ngrams(make_);
  DiskSorter<uint8_t> own_unlisted(n, memory_ / 8, make_);
  DiskSorter<float> backoffs(std::min(n + 1, kMaxOrder), memory_ / 8, make_);
  Spool::Reader longer(unlisted);
  const auto next_longer = [&] {
    return longer.at_end() ? std::nullopt : std::optional(longer.Take<SortKey>());
  };
  std::optional<SortKey> waiting = next_longer();

  mentions_[n - 1].Finish();
  ForEachNgram(n, [&](const SortKey& key, const Mention& all) {
    if (all.flags & Mention::kListedTwice) {
      throw FormatError("'" + Spelt(key, n, words) + "' is listed twice");
    }
    const bool is_listed = all.flags & Mention::kListed;
    const float backoff = all.flags & Mention::kContext && all.backoff == 0 ? 0.0f : all.backoff;
    ngrams.Put(Ngram{key[n - 1], is_listed ? all.prob : kUnlisted, backoff, all.children});
    for (; waiting && waiting->Shared(key, n) == n; waiting = next_longer()) {
      backoffs.Add(Rotated(*waiting, n + 1, n), backoff);
    }
    if (n == 1) return;
    const SortKey context_first = Rotated(key, n, 1);
    mentions_[n - 2].Add(Shortened(key, n), {0, 1});
    mentions_[n - 2].Add(Shortened(context_first, n), {Mention::kContext});
    if (!is_listed) own_unlisted.Add(context_first, 0);
  });
  ngrams.Flush();

  backoffs.Finish();
  backoffs.ForEach([&](const SortKey&, float backoff) { context_backoffs.Put(backoff); });
  context_backoffs.Flush();
  unlisted = Spool(make_);
  own_unlisted.Finish();
  own_unlisted.ForEach([&](const SortKey& key, uint8_t) { unlisted.Put(key); });
  unlisted.Flush();
  return ngrams;
}

Spool NgramLinker::WithBackedOff(const Spool& ngrams, const Spool& shorter,
                                 const Spool& backoffs) const {
  Spool filled(make_);
  Spool::Reader children(ngrams), context_backoffs(backoffs);
  for (Spool::Reader suffixes(shorter); !suffixes.at_end();) {
    const auto suffix = suffixes.Take<Ngram>();
    for (uint32_t child = 0; child < suffix.children; ++child) {
      auto ngram = children.Take<Ngram>();
      if (std::isnan(ngram.prob)) {
        ngram.prob = std::min(suffix.prob + context_backoffs.Take<float>(), 0.0f);
      }
      filled.Put(ngram);
    }
  }
  filled.Flush();
  return filled;
}

Table NgramLinker::Finish(std::vector<std::string> words) {
  Table table(std::move(words));
  std::vector<Spool> backoffs;  // [n - 1], which the n-grams have for their unlisted continuations
  for (Spool unlisted(make_); order() > 0; mentions_.pop_back()) {
    Spool& found = *backoffs.emplace(backoffs.begin(), make_);
    table.spilled.insert(table.spilled.begin(),
                         CompleteOrder(order(), table.words, unlisted, found));
  }
  for (int n = 2; n <= table.order(); ++n) {
    if (backoffs[n - 2].size() == 0) continue;
    table.spilled[n - 1] =
        WithBackedOff(table.spilled[n - 1], table.spilled[n - 2], backoffs[n - 2]);
  }
  return table;
}

}  // namespace ngram
