// The estimate of kneser_ney.cc for a text of any size, in two sorts on disk.
//
// The first sorts each word of the text by the words before it, the nearest first. The
// continuations of every context, of every length, then lie together, which gives the adjusted
// counts, the discounts and the back-offs. The second sorts the n-grams that are kept into the
// order of the trie, where each follows the shorter one that it is interpolated with.
#include <algorithm>
#include <optional>
#include <utility>

#include "ngram/kneser_ney.h"

namespace ngram {
namespace {

// A key has the context, padded with zeros after <s>, and then the word. No run has 2^32 items.
using Occurrences = DiskSorter<uint32_t>;

struct Continuation {
  WordId word;
  uint32_t left_words;  // 0 if the context is as long as it can be
  uint64_t count;

  uint64_t adjusted() const { return left_words ? left_words : count; }
};

// The words that have followed one context so far.
class Continuations {
 public:
  explicit Continuations(size_t words) : places_(words) {}

  void Add(WordId word, uint32_t left_words, uint64_t count) {
    uint32_t& place = places_[word];
    if (place >= list_.size() || list_[place].word != word) {
      place = static_cast<uint32_t>(list_.size());
      list_.push_back({word, 0, 0});
    }
    list_[place].left_words += left_words;
    list_[place].count += count;
  }

  const std::vector<Continuation>& list() const { return list_; }
  void Clear() { list_.clear(); }

 private:
  std::vector<uint32_t> places_;  // by word: in the list, or stale
  std::vector<Continuation> list_;
};

// An n-gram's probability is `own` + `backoff` times that of its suffix.
struct Share {
  double own, backoff;

  void operator+=(const Share&) { throw std::logic_error("an n-gram was listed twice"); }
};

class Estimation {
 public:
  Estimation(const Corpus& corpus, Smoothing& smoothing, uint64_t memory, const MakeScratch& make)
      : corpus_(corpus),
        smoothing_(smoothing),
        order_(smoothing.order()),
        end_(smoothing.ranks[kCorpusEnd]),
        make_(make),
        occurrences_(std::in_place, order_, memory, make),
        kept_(order_, memory / 8 * 7, make),
        unigrams_(smoothing.words.size()),
        sizes_(order_) {
    for (int n = 2; n < order_; ++n) backoffs_.emplace_back(make);
  }

  Table Run() {
    SortOccurrences();
    TakeStatistics();
    ForEachContext([&](auto&&... context) { ShareOut(context...); });
    occurrences_.reset();
    kept_.Finish();
    for (Spool& spool : backoffs_) spool.Flush();
    return Interpolate();
  }

 private:
  using Window = std::array<WordId, kMaxOrder>;  // the newest word first; zeros before <s>

  void SortOccurrences() {
    Window ids{}, ranks{}, greatest{};
    for (Spool::Reader tokens(corpus_.spilled()); !tokens.at_end();) {
      const auto word = tokens.Take<WordId>();
      for (int i = order_ - 1; i > 0; --i) {
        ids[i] = word == kCorpusBegin ? 0 : ids[i - 1];
        ranks[i] = word == kCorpusBegin ? 0 : ranks[i - 1];
      }
      ids[0] = word;
      ranks[0] = smoothing_.ranks[word];
      if (word == kCorpusBegin) continue;
      if (ids > greatest) {
        greatest = ids;
        last_in_lmplz_ = ranks;
      }
      SortKey key;
      for (int i = 0; i < order_; ++i) key.Set(i, ranks[(i + 1) % order_]);
      occurrences_->Add(key, 1);
    }
    occurrences_->Finish();
  }

  // Calls visit(key, length, continuations) for each context, after those that end with it.
  template <typename Visit>
  void ForEachContext(Visit visit) const {
    std::vector<Continuations> open(order_, Continuations(smoothing_.ranks.size()));
    SortKey context;
    int length = 0;
    const auto shorten_to = [&](int wanted) {
      for (; length > wanted; --length) {
        const std::vector<Continuation>& list = open[length].list();
        visit(context, length, list);
        for (const Continuation& each : list) open[length - 1].Add(each.word, 1, each.count);
        open[length].Clear();
      }
    };
    occurrences_->ForEach([&](const SortKey& key, uint32_t count) {
      shorten_to(key.Shared(context, length));
      context = key;
      while (length < order_ - 1 && key[length] != 0) ++length;
      open[length].Add(key[order_ - 1], 0, count);
    });
    shorten_to(0);
    visit(context, 0, open[0].list());
  }

  bool IsPruned(int n, const Continuation& ngram) const {
    return ngram.count <= smoothing_.thresholds[n - 1] && (n > 1 || ngram.word != end_);
  }

  void TakeStatistics() {
    std::vector<Smoothing::Statistics> statistics(order_);
    ForEachContext([&](const SortKey& context, int length, const std::vector<Continuation>& list) {
      bool may_be_last = true;
      for (int i = 0; i < length; ++i) may_be_last &= context[i] == last_in_lmplz_[i + 1];
      for (const Continuation& each : list) {
        const bool is_last = may_be_last && each.word == last_in_lmplz_[0];
        statistics[length].Add(is_last ? each.count : each.adjusted(), IsPruned(length + 1, each));
      }
    });
    for (const Smoothing::Statistics& each : statistics) smoothing_.AddOrder(each);
  }

  // Divides a context's probability between its continuations and its back-off.
  void ShareOut(const SortKey& context, int length, const std::vector<Continuation>& list) {
    const int n = length + 1;
    const size_t words = smoothing_.words.size();
    SortKey key;
    for (int i = 0; i < length; ++i) {
      if (context[i] >= words) return;
      key.Set(i + 1, context[i]);
    }
    const auto discount = [&](const Continuation& each) {
      return smoothing_.Discount(n, each.adjusted(), IsPruned(n, each));
    };
    uint64_t count = 0;
    double total = 0, discounted = 0;
    for (const Continuation& each : list) {
      count += each.count;
      total += static_cast<double>(each.adjusted());
      discounted += discount(each);
    }
    if (length > 1 && count <= smoothing_.thresholds[length - 1]) return;

    const double backoff = discounted / total;
    bool is_extended = false;
    for (const Continuation& each : list) {
      if (each.word >= words || IsPruned(n, each)) continue;
      const double own = (static_cast<double>(each.adjusted()) - discount(each)) / total;
      is_extended = true;
      ++sizes_[length];
      key.Set(0, each.word);
      if (n > 1) {
        kept_.Add(key, {own, backoff});
      } else {
        unigrams_[each.word].prob = static_cast<float>(own + backoff * smoothing_.Uniform());
      }
    }
    if (length == 0) {
      unigrams_[kUnknown].prob = static_cast<float>(backoff * smoothing_.Uniform());
      unigrams_[smoothing_.ranks[kCorpusBegin]].prob = 1;
    } else if (length == 1) {
      unigrams_[context[0]].backoff = StoredBackoff(backoff, is_extended);
    } else {
      backoffs_[length - 2].Put(StoredBackoff(backoff, is_extended));
    }
  }

  // An n-gram is written once its children have been counted. Until then its probability is not
  // a logarithm. Contexts came in this order too, and every n-gram is one unless it ends in </s>.
  Table Interpolate() {
    Table table(smoothing_.words);
    const auto empty = std::find(sizes_.begin() + 2, sizes_.end(), uint64_t{0});
    while (table.order() < empty - sizes_.begin()) table.spilled.emplace_back(make_);
    std::vector<Spool::Reader> backoffs(backoffs_.begin(), backoffs_.end());

    std::array<Ngram, kMaxOrder> open;
    int length = 1;
    const auto shorten_to = [&](int wanted) {
      for (; length > wanted; --length) {
        open[length - 1].prob = StoredProb(open[length - 1].prob);
        table.spilled[length - 1].Put(open[length - 1]);
      }
    };
    const auto move_to = [&](WordId word) {
      while (open[0].word < word) {
        shorten_to(0);
        const WordId next = open[0].word + 1;
        open[length++] = unigrams_[next];
        open[0].word = next;
      }
    };
    open[0] = unigrams_[kUnknown];
    kept_.ForEach([&](const SortKey& key, const Share& share) {
      int n = 2;
      while (n < order_ && key[n] != 0) ++n;
      move_to(key[0]);
      shorten_to(n - 1);
      const bool is_context = n < order_ && key[0] != end_;
      open[length++] = {key[n - 1],
                        static_cast<float>(share.own + share.backoff * open[n - 2].prob),
                        is_context ? backoffs[n - 2].Take<float>() : kNeverContext, 0};
      ++open[n - 2].children;
    });
    move_to(static_cast<WordId>(unigrams_.size() - 1));
    shorten_to(0);
    for (Spool& spool : table.spilled) spool.Flush();
    return table;
  }

  const Corpus& corpus_;
  Smoothing& smoothing_;
  const int order_;
  const WordId end_;
  const MakeScratch& make_;
  Window last_in_lmplz_{};  // see LastPositionInLmplz
  std::optional<Occurrences> occurrences_;
  DiskSorter<Share> kept_;       // a key has the last word first
  std::vector<Spool> backoffs_;  // [n - 2], of the n-grams that are contexts
  std::vector<Ngram> unigrams_;
  std::vector<uint64_t> sizes_;  // [n - 1]
};

}  // namespace

Table EstimateOnDisk(const Corpus& corpus, Smoothing& smoothing, uint64_t memory,
                     const MakeScratch& make) {
  if (smoothing.order() > kMaxOrder) throw std::invalid_argument("the order is above 6");
  return Estimation(corpus, smoothing, memory, make).Run();
}

}  // namespace ngram
