#include "alignment/search.h"

#include <algorithm>
#include <stdexcept>

namespace deepspeech::alignment {
namespace {

using std::int32_t;
using std::int64_t;

constexpr int32_t kFramesPerPlan = 12;
constexpr std::size_t kTracks = 2;  // followed for their score, and as many for their streak

// A path within a sentence: its score, above the frame at which it entered. One comparison of
// integers then picks both.
using Token = int64_t;
constexpr Token kPoint = Token{1} << 27;  // frames are fewer: 15 days at 100 a second
constexpr int64_t kNever = -(int64_t{1} << 34);
constexpr Token kNoToken = kNever * kPoint;

int32_t start_of(Token token) { return static_cast<int32_t>(token & (kPoint - 1)); }
int64_t score_of(Token token) { return (token - start_of(token)) / kPoint; }

// A path between sentences.
struct Path {
  int64_t score = kNever;
  int32_t last = -1;     // its last Link, if it has placed a sentence
  bool adjoins = false;  // that sentence runs up to the present frame

  Path minus(int32_t penalty) const { return {score - penalty, last, adjoins}; }
  void keep_better(const Path& other) {
    if (other.score > score) *this = other;
  }
};

struct Link {
  Placement placement;
  Path before;
};

// The best path among those that have not passed a given sentence: a Fenwick tree.
class PrefixBest {
 public:
  explicit PrefixBest(std::size_t size) : tree_(size) {}

  void offer(std::size_t position, const Path& path) {
    for (; position < tree_.size(); position |= position + 1) tree_[position].keep_better(path);
  }

  Path up_to(int32_t position) const {
    Path best;
    for (; position >= 0; position = (position & (position + 1)) - 1) {
      best.keep_better(tree_[position]);
    }
    return best;
  }

 private:
  std::vector<Path> tree_;
};

struct OpenSentence {
  struct Label {
    Token on, after;  // in the label, and in the blank that follows it
    Token reward;
    int32_t column;
    bool repeats;  // the label before, so that a blank must part them
  };
  struct Entry {
    int32_t frame;  // from which on, until the next entry's, tokens came by this path
    Path path;
  };

  int32_t number;
  Path far;  // the best path that waits anywhere before it
  std::vector<Label> labels;
  std::vector<Entry> entries;
  Token before = kNoToken;  // in the blank before the first label
  std::size_t reached = 0;  // later labels hold no tokens
  int32_t link = -1;        // the latest that it made
};

// A sentence that has just ended with more than it began with.
struct Track {
  int32_t next, frame;
  int64_t score;
  int64_t streak;  // its own gain, and some of that of the sentences just before it
};

class Search {
 public:
  Search(const Costs<std::uint8_t>& costs, const Text& text, const Penalties& penalties,
         const Effort& effort, const std::vector<Placement>& hints)
      : costs_(costs),
        text_(text),
        penalties_(penalties),
        effort_(effort),
        hints_(hints),
        sentences_(static_cast<int32_t>(text.ends.size())),
        ending_(sentences_ + 1),
        waiting_(sentences_ + 1),
        anywhere_(sentences_ + 1),
        frame_(costs.columns) {
    waiting_[0] = {0, -1, false};
    anywhere_.offer(0, waiting_[0]);
  }

  Found run() {
    const auto frames = static_cast<int32_t>(costs_.frames);
    ending_[0] = {0, -1, true};
    for (int32_t t = 0; t < frames; ++t) {
      if (t % kFramesPerPlan == 0) reopen(plan(t));
      advance(t);
    }
    std::vector<Placement> placements;
    int32_t stop = frames;
    const Path best = way_into(sentences_, anywhere_.up_to(sentences_));
    for (Path path = best; path.last >= 0;) {
      const Link& link = links_[path.last];
      placements.push_back(link.placement);
      if (path.adjoins) placements.back().stop = stop;
      stop = link.placement.start;
      path = link.before;
    }
    std::reverse(placements.begin(), placements.end());
    return {placements, best.score};
  }

 private:
  int32_t first_label(int32_t sentence) const { return sentence ? text_.ends[sentence - 1] : 0; }

  // The sentences to have open for the next frames, in order.
  std::vector<int32_t> plan(int32_t t) {
    std::vector<int32_t> wanted;
    const auto open_from = [&](int32_t first) {
      for (int32_t n = first; n < sentences_; ++n) {
        if (n - first > kLongestSkip && first_label(n) - first_label(first) >= effort_.lookahead) {
          break;
        }
        wanted.push_back(n);
      }
    };
    open_from(leader_);
    thin_tracks(t);
    for (const Track& track : tracks_) open_from(track.next);

    while (hint_ < hints_.size() && hints_[hint_].stop <= t) ++hint_;
    for (auto n = hint_; n < hints_.size() && hints_[n].start < t + kFramesPerPlan; ++n) {
      wanted.push_back(hints_[n].sentence);
    }
    if (t >= lost_from_) {
      const int64_t first = hint_ ? hints_[hint_ - 1].sentence + 1 : 0;
      const int64_t count = (hint_ < hints_.size() ? hints_[hint_].sentence : sentences_) - first;
      const int64_t scouts = std::min<int64_t>(effort_.scouts, count);
      for (int64_t n = 0; n < scouts; ++n) {
        wanted.push_back(longest(static_cast<int32_t>(first + n * count / scouts),
                                 static_cast<int32_t>(first + (n + 1) * count / scouts)));
      }
    }
    for (const OpenSentence& sentence : open_) {
      if (is_under_way(sentence)) wanted.push_back(sentence.number);
    }
    std::sort(wanted.begin(), wanted.end());
    wanted.erase(std::unique(wanted.begin(), wanted.end()), wanted.end());
    return wanted;
  }

  // Among the first few of a range: a short sentence is too little evidence to make a good scout.
  int32_t longest(int32_t first, int32_t stop) const {
    const auto length = [&](int32_t n) { return text_.ends[n] - first_label(n); };
    int32_t best = first;
    for (int32_t n = first + 1; n < std::min(stop, first + 4); ++n) {
      if (length(n) > length(best)) best = n;
    }
    return best;
  }

  void thin_tracks(int32_t t) {
    const auto is_stale = [&](const Track& track) { return t - track.frame > effort_.patience; };
    tracks_.erase(std::remove_if(tracks_.begin(), tracks_.end(), is_stale), tracks_.end());
    if (tracks_.size() <= 2 * kTracks) return;
    std::stable_sort(tracks_.begin(), tracks_.end(),
                     [](const Track& a, const Track& b) { return a.score > b.score; });
    std::stable_sort(tracks_.begin() + kTracks, tracks_.end(),
                     [](const Track& a, const Track& b) { return a.streak > b.streak; });
    tracks_.resize(2 * kTracks);
  }

  bool is_under_way(const OpenSentence& sentence) const {
    const int64_t bar = way_into(sentence.number, sentence.far).score + effort_.evidence / 4;
    return std::any_of(
        sentence.labels.begin(), sentence.labels.begin() + sentence.reached,
        [&](const auto& label) { return score_of(std::max(label.on, label.after)) > bar; });
  }

  void reopen(const std::vector<int32_t>& wanted) {
    std::vector<OpenSentence> kept;
    kept.reserve(wanted.size());
    auto old = open_.begin();
    for (const int32_t number : wanted) {
      while (old != open_.end() && old->number < number) ++old;
      const bool is_open = old != open_.end() && old->number == number;
      kept.push_back(is_open ? std::move(*old) : opened(number));
    }
    open_ = std::move(kept);
  }

  OpenSentence opened(int32_t number) const {
    OpenSentence sentence{number, anywhere_.up_to(number), {}, {}};
    int32_t previous = -1;
    for (int32_t i = first_label(number); i < text_.ends[number]; ++i) {
      const int32_t column = text_.labels[i];
      sentence.labels.push_back(
          {kNoToken, kNoToken, text_.rewards[column] * kPoint, column, column == previous});
      previous = column;
    }
    return sentence;
  }

  Path way_into(int32_t sentence, const Path& far) const {
    Path best = ending_[sentence];
    best.keep_better(waiting_[sentence].minus(penalties_.filler));
    for (int32_t n = sentence - 1; n >= std::max(sentence - kLongestSkip, 0); --n) {
      best.keep_better(ending_[n].minus(penalties_.skip));
      best.keep_better(waiting_[n].minus(penalties_.skip + penalties_.filler));
    }
    best.keep_better(far.minus(penalties_.jump));
    return best;
  }

  void advance(int32_t t) {
    const std::uint8_t* costs = costs_[t];
    for (std::size_t c = 0; c < frame_.size(); ++c) frame_[c] = costs[c] * kPoint;
    const int32_t boundary = costs[costs_.columns - 1];
    for (OpenSentence& sentence : open_) {
      const Path path = way_into(sentence.number, sentence.far).minus(boundary);
      auto& entries = sentence.entries;
      if (entries.empty() || entries.back().path.last != path.last ||
          entries.back().path.adjoins != path.adjoins) {
        entries.push_back({t, path});
      }
      step(sentence, path.score * kPoint + t);
    }

    ending_[0] = {};
    for (const int32_t position : ended_) ending_[position] = {};
    ended_.clear();
    Path far;
    for (OpenSentence& sentence : open_) {
      sentence.far.keep_better(far);
      if (sentence.reached < sentence.labels.size()) continue;
      finish(sentence, t, boundary);
      far.keep_better(waiting_[sentence.number + 1]);
    }
  }

  void step(OpenSentence& sentence, Token entering) const {
    const Token* frame = frame_.data();
    const Token blank = frame[frame_.size() - 3], edge = frame[frame_.size() - 2];
    Token on = kNoToken, after = std::max(sentence.before, entering);  // of the label before
    sentence.before = after - edge;
    auto* labels = sentence.labels.data();
    std::size_t reached = std::min(sentence.reached + 1, sentence.labels.size());
    for (std::size_t i = 0; i < reached; ++i) {
      auto& label = labels[i];
      const Token arriving = (label.repeats ? after : std::max(on, after)) + label.reward;
      on = label.on, after = label.after;
      label.on = std::max(on, arriving) - frame[label.column];
      label.after = std::max(on, after) - blank;
    }
    if (reached == sentence.labels.size()) labels[reached - 1].after += blank - edge;

    const Token floor = entering - effort_.beam * kPoint;
    for (; reached && std::max(labels[reached - 1].on, labels[reached - 1].after) < floor;
         --reached) {
      labels[reached - 1].on = labels[reached - 1].after = kNoToken;
    }
    sentence.reached = reached;
  }

  // Lets the sentence end with frame t.
  void finish(OpenSentence& sentence, int32_t t, int32_t boundary) {
    const Token token = std::max(sentence.labels.back().on, sentence.labels.back().after);
    const int64_t score = score_of(token) - boundary;
    const int32_t start = start_of(token), next = sentence.number + 1;
    const auto entry = std::partition_point(sentence.entries.begin(), sentence.entries.end(),
                                            [&](const auto& e) { return e.frame <= start; });
    const Path before = std::prev(entry)->path;
    if (score > before.score) follow({next, t, score, score - before.score}, start);

    // Having ended it earlier, or leaving it out, may do at least as well whatever follows.
    if (score < waiting_[next].score - penalties_.filler) return;
    if (score < sentence.far.score - penalties_.jump) return;
    const bool is_record = score > waiting_[next].score;
    if (is_record || sentence.link < 0 || links_[sentence.link].placement.start != start) {
      sentence.link = static_cast<int32_t>(links_.size());
      links_.push_back({{sentence.number, start, t + 1}, before});
    }
    ending_[next] = {score, sentence.link, true};
    ended_.push_back(next);
    if (!is_record) return;
    waiting_[next] = {score, sentence.link, false};
    anywhere_.offer(next, waiting_[next]);
    if (score > waiting_[leader_].score) leader_ = next;
  }

  // One sentence may match by chance, so only a streak of them calls the scouts off.
  void follow(Track track, int32_t start) {
    Track* same = nullptr;
    int64_t earlier = 0;
    for (Track& other : tracks_) {
      if (other.next == track.next) same = &other;
      const int32_t gap = start - other.frame;
      if (other.next == track.next - 1 && gap >= 0 && gap <= effort_.patience / 4) {
        earlier = std::min<int64_t>(other.streak, 2 * effort_.evidence);
      }
    }
    track.streak += earlier;
    if (same && same->frame >= start && same->streak >= track.streak) return;
    if (earlier && track.streak >= effort_.evidence) lost_from_ = track.frame + effort_.patience;
    (same ? *same : tracks_.emplace_back()) = track;
  }

  const Costs<std::uint8_t>& costs_;
  const Text& text_;
  const Penalties penalties_;
  const Effort effort_;
  const std::vector<Placement>& hints_;
  const int32_t sentences_;

  // By the sentence that comes next: the best path that ended with the last frame, and with any.
  std::vector<Path> ending_, waiting_;
  std::vector<int32_t> ended_;  // where `ending_` holds paths
  PrefixBest anywhere_;
  std::vector<Link> links_;

  std::vector<OpenSentence> open_;
  std::vector<Token> frame_;
  std::vector<Track> tracks_;
  int32_t leader_ = 0;     // where the best of all paths waits
  int32_t lost_from_ = 0;  // the frame from which scouts are out
  std::size_t hint_ = 0;   // the first that has not ended
};

}  // namespace

Found search(const Costs<std::uint8_t>& costs, const Text& text, const Penalties& penalties,
             const Effort& effort, const std::vector<Placement>& hints) {
  const auto require = [](bool holds, const char* message) {
    if (!holds) throw std::invalid_argument(message);
  };
  require(costs.frames < kPoint, "there are too many frames");
  require(costs.columns >= 3 && text.rewards.size() == costs.columns, "each column needs a reward");
  for (const int32_t label : text.labels) {
    require(static_cast<std::size_t>(label) < costs.columns, "a label has no column");
  }
  int32_t previous = 0;
  for (const int32_t end : text.ends) {
    require(end > previous, "a sentence is empty");
    previous = end;
  }
  require(static_cast<std::size_t>(previous) == text.labels.size(), "the ends miss the labels'");
  for (const Placement& hint : hints) {
    require(static_cast<std::size_t>(hint.sentence) < text.ends.size(), "a hint has no sentence");
  }
  return Search(costs, text, penalties, effort, hints).run();
}

}  // namespace deepspeech::alignment
