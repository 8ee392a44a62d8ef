#include <algorithm>
#include <cmath>
#include <limits>

#include "ngram/arpa.h"

namespace ngram {
namespace {

using Key = Entry::Key;
using Entries = std::vector<Entry>;

constexpr float kNotGiven = std::numeric_limits<float>::quiet_NaN();

constexpr auto kByKey = [](const Entry& a, const Entry& b) { return a.key < b.key; };

Key WithoutFirstWord(Key key, size_t n) {
  key[n - 1] = 0;
  return key;
}

Key WithoutLastWord(const Key& key) {
  Key context{};
  std::copy(key.begin() + 1, key.end(), context.begin());
  return context;
}

Entry* Find(Entries& sorted, const Key& key) {
  const auto found = std::lower_bound(sorted.begin(), sorted.end(), Entry{key, 0, 0}, kByKey);
  return found != sorted.end() && found->key == key ? &*found : nullptr;
}

void SortDistinct(Entries& entries, size_t n, const std::vector<std::string>& words) {
  std::sort(entries.begin(), entries.end(), kByKey);
  for (size_t i = 1; i < entries.size(); ++i) {
    if (entries[i].key != entries[i - 1].key) continue;
    std::string text = words[entries[i].key[0]];
    for (size_t at = 1; at < n; ++at) text = words[entries[i].key[at]] + " " + text;
    throw FormatError("'" + text + "' is listed twice");
  }
}

// Makes `shorter` hold both ends of each n-gram in `longer`, and marks those that are contexts.
void CompleteShorter(const Entries& longer, size_t n, Entries& shorter) {
  std::vector<Key> missing;
  for (const Entry& entry : longer) {
    const Key suffix = WithoutFirstWord(entry.key, n);
    if (!Find(shorter, suffix)) missing.push_back(suffix);
    Entry* context = Find(shorter, WithoutLastWord(entry.key));
    if (!context) {
      missing.push_back(WithoutLastWord(entry.key));
    } else if (!IsContext(context->backoff)) {
      context->backoff = 0;
    }
  }
  std::sort(missing.begin(), missing.end());
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
  const size_t given = shorter.size();
  for (const Key& key : missing) shorter.push_back({key, kNotGiven, 0});
  std::inplace_merge(shorter.begin(), shorter.begin() + given, shorter.end(), kByKey);
}

void BackOffWhereNotGiven(Entries& longer, size_t n, Entries& shorter) {
  for (Entry& entry : longer) {
    if (!std::isnan(entry.prob)) continue;
    const float backed_off = Find(shorter, WithoutFirstWord(entry.key, n))->prob +
                             Find(shorter, WithoutLastWord(entry.key))->backoff;
    entry.prob = std::min(backed_off, 0.0f);
  }
}

// `longer` is null in the top order.
Level ToLevel(const Entries& entries, size_t n, const Entries* longer) {
  if (entries.size() >= UINT32_MAX) throw FormatError("it has too many n-grams");
  Level level;
  uint32_t child = 0;
  for (const Entry& entry : entries) {
    level.words.push_back(entry.key[n - 1]);
    level.probs.push_back(entry.prob);
    if (!longer) continue;
    level.backoffs.push_back(entry.backoff);
    level.first_child.push_back(child);
    while (child < longer->size() && WithoutFirstWord((*longer)[child].key, n + 1) == entry.key) {
      ++child;
    }
  }
  if (longer) level.first_child.push_back(child);
  return level;
}

}  // namespace

Table LinkEntries(std::vector<std::string> words, std::vector<Entries> entries) {
  const size_t order = entries.size();
  for (size_t n = 1; n <= order; ++n) SortDistinct(entries[n - 1], n, words);
  for (size_t n = order; n > 1; --n) CompleteShorter(entries[n - 1], n, entries[n - 2]);
  Table table{std::move(words), {}};
  for (size_t n = 1; n <= order; ++n) {
    if (n < order) BackOffWhereNotGiven(entries[n], n + 1, entries[n - 1]);
    table.levels.push_back(ToLevel(entries[n - 1], n, n < order ? &entries[n] : nullptr));
    entries[n - 1] = Entries();
  }
  return table;
}

}  // namespace ngram
