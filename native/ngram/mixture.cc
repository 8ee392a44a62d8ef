#include "ngram/mixture.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "ngram/kneser_ney.h"

namespace ngram {
namespace {

constexpr uint32_t kNone = UINT32_MAX;
constexpr double kLeastLeft = 1e-6;  // of a context's probability; any less is rounding

float Plain(float log10) { return std::exp(2.302585093f * log10); }

// One of the tables, as it is read beside the mixture, an order at a time.
struct Component {
  // For an n-gram of the mixture. One that the table lacks has its backed-off probability.
  struct Entry {
    float prob;
    float backoff = 1;
    uint32_t children = 0;
  };

  const Table* table;
  double weight;
  std::vector<WordId> ids;  // the mixture's, by the table's. Both are in the order of the hashes
  std::vector<Entry> entries;
};

class Mixer {
 public:
  Mixer(const std::vector<const Table*>& tables, const std::vector<double>& weights) {
    for (size_t i = 0; i < tables.size(); ++i)
      components_.push_back({tables[i], weights[i], {}, {}});
  }

  Table Mix() {
    Table table(JoinWords());
    table.levels.push_back(MixUnigrams(table.words));
    int order = 0;
    for (const Component& each : components_) order = std::max(order, each.table->order());
    for (int n = 2; n <= order; ++n) table.levels.push_back(MixLevel(n, table.levels));
    for (Level& level : table.levels) {
      for (float& prob : level.probs) prob = StoredProb(prob);
    }
    return table;
  }

 private:
  struct Child {
    WordId word;
    uint32_t component;
    Ngram ngram;
  };

  std::vector<std::string> JoinWords() {
    std::vector<std::string> distinct, words;
    std::unordered_map<std::string_view, WordId> ids;
    for (const Component& each : components_) {
      for (const std::string& word : each.table->words) {
        if (ids.emplace(word, 0).second) distinct.push_back(word);
      }
    }
    for (const size_t place : OrderOfIds(distinct)) {
      ids.at(distinct[place]) = static_cast<WordId>(words.size());
      words.push_back(std::move(distinct[place]));
    }
    for (Component& each : components_) {
      for (const std::string& word : each.table->words) each.ids.push_back(ids.at(word));
    }
    return words;
  }

  // Here and in MixLevel, probabilities are not yet logarithms.
  Level MixUnigrams(const std::vector<std::string>& words) {
    Level level;
    level.words.resize(words.size());
    std::iota(level.words.begin(), level.words.end(), 0);
    level.probs.resize(words.size());
    for (Component& each : components_) {
      Table::Cursor unigrams(*each.table, 1);
      for (const WordId id : each.ids) {
        const Ngram ngram = unigrams.Next();
        if (id == kUnknown) each.entries.assign(words.size(), {Plain(ngram.prob)});
        each.entries[id] = {Plain(ngram.prob), Plain(ngram.backoff), ngram.children};
      }
      for (size_t id = 0; id < words.size(); ++id) {
        level.probs[id] += static_cast<float>(each.weight * each.entries[id].prob);
      }
    }
    return level;
  }

  // Also gives the level below its children and back-offs.
  Level MixLevel(int n, std::vector<Level>& levels) {
    Level level, &lower = levels.back();
    std::vector<std::optional<Table::Cursor>> cursors(components_.size());
    for (size_t i = 0; i < cursors.size(); ++i) {
      if (n <= components_[i].table->order()) cursors[i].emplace(*components_[i].table, n);
    }
    std::vector<std::vector<Component::Entry>> entries(components_.size());
    std::vector<uint32_t> contexts;
    std::vector<std::pair<double, double>> listed(lower.size());  // with and without the context
    std::vector<Child> children;

    for (uint32_t suffix = 0; suffix < lower.size(); ++suffix) {
      if (level.size() >= kNone) throw std::length_error("there are too many n-grams to mix");
      lower.first_child.push_back(static_cast<uint32_t>(level.size()));
      ReadChildren(suffix, cursors, children);
      for (auto child = children.begin(); child != children.end();) {
        const WordId word = child->word;
        const uint32_t context =
            n == 2 ? word : Find(levels[n - 3], lower, contexts_[suffix], word);
        double prob = 0;
        for (uint32_t i = 0; i < components_.size(); ++i) {
          const std::vector<Component::Entry>& shorter = components_[i].entries;
          Component::Entry entry{shorter[context].backoff * shorter[suffix].prob};
          if (child != children.end() && child->word == word && child->component == i) {
            const Ngram& own = (child++)->ngram;
            entry = {Plain(own.prob), Plain(own.backoff), own.children};
          }
          entries[i].push_back(entry);
          prob += components_[i].weight * entry.prob;
        }
        level.words.push_back(word);
        level.probs.push_back(static_cast<float>(prob));
        contexts.push_back(context);
        listed[context].first += prob;
        listed[context].second += lower.probs[suffix];
      }
    }
    lower.first_child.push_back(static_cast<uint32_t>(level.size()));
    for (const auto& [with, without] : listed) {
      const double backoff = std::max(1 - with, kLeastLeft) / std::max(1 - without, kLeastLeft);
      lower.backoffs.push_back(StoredBackoff(backoff, with > 0));
    }
    contexts_ = std::move(contexts);
    for (size_t i = 0; i < entries.size(); ++i) components_[i].entries = std::move(entries[i]);
    return level;
  }

  // Those of each component, by their word and then by component.
  void ReadChildren(uint32_t suffix, std::vector<std::optional<Table::Cursor>>& cursors,
                    std::vector<Child>& children) const {
    children.clear();
    for (uint32_t i = 0; i < components_.size(); ++i) {
      const auto before = static_cast<ptrdiff_t>(children.size());
      for (uint32_t left = components_[i].entries[suffix].children; left > 0; --left) {
        const Ngram ngram = cursors[i].value().Next();
        children.push_back({components_[i].ids[ngram.word], i, ngram});
      }
      std::inplace_merge(children.begin(), children.begin() + before, children.end(),
                         [](const Child& a, const Child& b) { return a.word < b.word; });
    }
  }

  // The n-gram of `longer` that puts `word` before that of `level` at `index`.
  static uint32_t Find(const Level& level, const Level& longer, uint32_t index, WordId word) {
    const auto first = longer.words.begin(), end = first + level.first_child[index + 1];
    const auto found = std::lower_bound(first + level.first_child[index], end, word);
    if (found == end || *found != word) throw std::invalid_argument("an n-gram has no context");
    return static_cast<uint32_t>(found - first);
  }

  std::vector<Component> components_;
  std::vector<uint32_t> contexts_;  // of the n-grams last mixed: each without its last word
};

}  // namespace

Table Mix(const std::vector<const Table*>& tables, const std::vector<double>& weights) {
  if (tables.empty() || tables.size() != weights.size() ||
      std::count(tables.begin(), tables.end(), nullptr)) {
    throw std::invalid_argument("there must be a weight for each table");
  }
  return Mixer(tables, weights).Mix();
}

Table UnigramTable(std::vector<std::string> words, const std::vector<float>& probs) {
  if (words.size() != probs.size() || !std::count(words.begin(), words.end(), kUnknownText)) {
    throw std::invalid_argument("there must be a probability for each word, and for <unk>");
  }
  Table table({}, std::vector<Level>(2));
  Level& level = table.levels[0];
  for (const size_t place : OrderOfIds(words)) {
    level.words.push_back(static_cast<WordId>(level.size()));
    level.probs.push_back(StoredProb(probs[place]));
    table.words.push_back(std::move(words[place]));
  }
  level.backoffs.assign(level.size(), kNeverContext);
  level.first_child.assign(level.size() + 1, 0);
  return table;
}

}  // namespace ngram
