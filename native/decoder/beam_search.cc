#include "decoder/beam_search.h"

#include <algorithm>
#include <cmath>
#include <queue>
#include <stdexcept>
#include <unordered_set>
#include <utility>

namespace decoder {
namespace {

// Whatever the margin, this many hypotheses survive, and one in kShareKept of a wider beam.
// They carry the search through audio that the vocabulary cannot spell. Outside the margin they
// take only likely labels, or else each frame would try the whole alphabet to replace them.
constexpr size_t kFewestKept = 16;
constexpr size_t kShareKept = 32;
constexpr double kLikely = -3;

// Hypotheses that end in the same labels have heard them at much the same times, so the alignments
// still to come hardly change their order. A short common ending needs a clear lead as well.
constexpr int kLongEnding = 5, kShortEnding = 3;
constexpr float kSafeLead = 2;

// Every kSettleEvery frames, the best hypothesis becomes final up to kHorizon frames ago.
constexpr int32_t kSettleEvery = 128;
constexpr int32_t kHorizon = 1024;

// No label starts deep inside a pause. Otherwise the many places where a faint label could fall
// would add up, over minutes of silence, to more than the silence itself.
constexpr float kQuietBlank = -0.01f;
constexpr int32_t kLongPause = 25;

Shortlist ShortlistFor(const SearchOptions& options, const TextModel& model) {
  const size_t width = options.beam_width, labels = model.labels.bytes.size();
  const size_t fewest = std::min(width, std::max(kFewestKept, width / kShareKept));
  // A beam that the second frame would overflow is not worth filling.
  const bool forbids =
      model.language && (model.language->is_closed || model.language->by_character);
  return {fewest, width, options.margin, forbids || labels * labels <= width};
}

}  // namespace

void BeamSearch::Index::Clear(size_t count) {
  size_t size = 64;
  while (size < 8 * count) size *= 2;
  slots_.assign(size, kNoSlot);
  if (hashes_.size() < size) hashes_.resize(size);
  mask_ = size - 1;
}

BeamSearch::BeamSearch(const TextModel& model, const SearchOptions& options)
    : model_(&model),
      options_(options),
      scorer_(model),
      shortlist_(ShortlistFor(options, model)),
      prefixes_(1),
      beam_{0},
      log_probs_(model.labels.classes()),
      probs_(model.labels.classes()) {
  Prefix& empty = prefixes_[0];
  empty.hash = 1;
  empty.paths = {0, kImpossible, 0};
  empty.before = empty.stored = Trail::kRoot;
  empty.chosen_at = -1;
  empty.text = scorer_.Start();
  SetText(empty);
  by_hash_.Clear(1);
  by_hash_[empty.hash] = 0;
}

void BeamSearch::Feed(const Frames& frames) {
  if (frames.classes != log_probs_.size()) throw std::invalid_argument("Wrong class count.");
  Check(frames);
  for (size_t frame = 0; frame < frames.count; ++frame) {
    Normalise(frames.row(frame), frames.classes, log_probs_.data(), probs_.data());
    Step();
  }
}

void BeamSearch::Step() {
  const size_t size_before = beam_.size();
  shortlist_.Clear();
  born_.clear();
  const bool labels_may_start = !InLongPause();
  OfferStays(labels_may_start);
  if (labels_may_start) OfferExtensions();
  AdoptShortlist();
  if (!born_.empty() && IsPruning()) Recombine();
  if (++frame_ % kSettleEvery == 0) Settle();
  if (born_.empty() && beam_.size() == size_before) return;
  by_hash_.Clear(beam_.size());
  for (const Slot slot : beam_) by_hash_[prefixes_[slot].hash] = slot;
}

bool BeamSearch::IsPruning() const {
  return !shortlist_.is_exact() && std::isfinite(options_.margin);
}

bool BeamSearch::InLongPause() {
  quiet_frames_ = log_probs_.back() > kQuietBlank ? quiet_frames_ + 1 : 0;
  return quiet_frames_ > kLongPause && IsPruning();
}

// A prefix in the beam collects its parent's alignments here, however unlikely its last label is.
// So every other extension has a single source, and can be judged before it is made.
void BeamSearch::OfferStays(bool labels_may_start) {
  for (const Slot slot : beam_) {
    Prefix& prefix = prefixes_[slot];
    const Label label = prefix.last.label;
    const double by_blank = prefix.paths.total + log_probs_.back();
    double by_label = label == kNoLabel ? kImpossible : prefix.paths.label + log_probs_[label];
    prefix.restart = Trail::kGone;
    const Slot parent = labels_may_start ? by_hash_[prefix.parent_hash] : kNoSlot;
    if (parent != kNoSlot) {
      const double entering = Entering(prefixes_[parent], label);
      if (entering > std::max(by_blank, by_label)) prefix.restart = Store(prefixes_[parent]);
      by_label = LogAdd(by_label, entering);
    }
    const double total = LogAdd(by_blank, by_label);
    prefix.next = {by_blank, by_label, total};
    shortlist_.Offer(total + prefix.outlook, slot);
  }
  work_ += beam_.size();
}

void BeamSearch::OfferExtensions() {
  const size_t size = beam_.size();
  reach_.resize(size);
  reach_by_space_.resize(size);
  hopeful_.resize(size);
  double by_letter = kImpossible, by_space = kImpossible;
  for (size_t place = 0; place < size; ++place) {
    const Prefix& prefix = prefixes_[beam_[place]];
    by_letter = std::max(by_letter, reach_[place] = prefix.paths.total + prefix.by_letter);
    by_space = std::max(by_space, reach_by_space_[place] = prefix.paths.total + prefix.by_space);
  }
  best_reach_ = by_letter;
  best_reach_by_space_ = by_space;

  // The likeliest label raises the bar so far that few others need sorting.
  const auto likeliest = static_cast<Label>(std::max_element(log_probs_.begin(), log_probs_.end()) -
                                            log_probs_.begin());
  OfferLabel(likeliest);
  ChooseLabels(std::min(shortlist_.bar() - std::max(by_letter, by_space), kLikely));
  for (const Label label : chosen_labels_) {
    if (label != likeliest) OfferLabel(label);
  }
}

void BeamSearch::OfferLabel(Label label) {
  if (label == model_->labels.blank()) return;
  const size_t size = beam_.size();
  const bool is_space = label == model_->labels.space;
  const double log_prob = log_probs_[label];
  const bool ignores_margin = log_prob > kLikely && size <= 2 * shortlist_.fewest();
  const auto bar = [&] { return ignores_margin ? shortlist_.floor() : shortlist_.bar(); };
  const double needed = bar() - log_prob;
  if ((is_space ? best_reach_by_space_ : best_reach_) <= needed) return;

  const double* reach = (is_space ? reach_by_space_ : reach_).data();
  size_t count = 0;
  for (size_t place = 0; place < size; ++place) {  // without a branch to mispredict
    hopeful_[count] = static_cast<int32_t>(place);
    count += reach[place] > needed;
  }
  for (size_t i = 0; i < count; ++i) {
    const int32_t place = hopeful_[i];
    if (reach[place] + log_prob > bar()) OfferExtension(beam_[place], label, bar());
  }
}

// The classes above `lowest` that pass the cut-offs, likeliest first.
void BeamSearch::ChooseLabels(double lowest) {
  chosen_labels_.resize(log_probs_.size());
  size_t count = 0;
  for (size_t label = 0; label < log_probs_.size(); ++label) {
    chosen_labels_[count] = static_cast<Label>(label);
    count += log_probs_[label] > lowest;
  }
  chosen_labels_.resize(count);
  const auto likelier = [this](Label a, Label b) {
    return log_probs_[a] != log_probs_[b] ? log_probs_[a] > log_probs_[b] : a < b;
  };
  if (count > options_.cutoff_top_n) {
    std::nth_element(chosen_labels_.begin(), chosen_labels_.begin() + options_.cutoff_top_n,
                     chosen_labels_.end(), likelier);
    chosen_labels_.resize(options_.cutoff_top_n);
  }
  std::sort(chosen_labels_.begin(), chosen_labels_.end(), likelier);
  if (options_.cutoff_prob >= 1) return;
  count = 0;
  for (double sum = 0; count < chosen_labels_.size() && sum < options_.cutoff_prob; ++count) {
    sum += probs_[chosen_labels_[count]];
  }
  chosen_labels_.resize(count);
}

void BeamSearch::OfferExtension(Slot source, Label label, double bar) {
  ++work_;
  const uint64_t hash = Chain(prefixes_[source].hash, label);
  if (by_hash_[hash] != kNoSlot) return;
  const Slot slot = SpareSlot();
  Prefix &parent = prefixes_[source], &child = prefixes_[slot];
  const double entering = Entering(parent, label);
  if (!Extend(parent, label, child.text) || !(entering + child.text.outlook() > bar)) return;

  child.hash = hash;
  child.parent_hash = parent.hash;
  child.next = {kImpossible, entering, entering};
  child.last.label = label;
  child.recent =
      ngram::LowBits(parent.recent << 8 | static_cast<uint8_t>(label + 1), 8 * kLongEnding);
  child.restart = Store(parent);
  child.chosen_at = -1;
  SetText(child);
  spare_.pop_back();
  born_.push_back(slot);
  shortlist_.Offer(entering + child.outlook, slot);
}

void BeamSearch::AdoptShortlist() {
  const std::vector<Candidate>& chosen = shortlist_.Choose();
  for (const Candidate& each : chosen) Advance(prefixes_[each.slot]);
  if (chosen.size() < beam_.size() + born_.size()) {
    size_t count = spare_.size();
    spare_.resize(count + beam_.size() + born_.size());
    for (const std::vector<Slot>* offered : {&beam_, &born_}) {
      for (const Slot slot : *offered) {
        spare_[count] = slot;
        count += prefixes_[slot].chosen_at != frame_;
      }
    }
    spare_.resize(count);
  }
  beam_.resize(chosen.size());
  size_t best = 0;
  for (size_t place = 0; place < chosen.size(); ++place) {
    beam_[place] = chosen[place].slot;
    if (chosen[place].rank == shortlist_.best()) best = place;
  }
  std::swap(beam_[0], beam_[best]);
}

void BeamSearch::Advance(Prefix& prefix) {
  prefix.chosen_at = frame_;
  prefix.paths = prefix.next;
  if (prefix.restart != Trail::kGone) {
    prefix.before = prefix.restart;
    prefix.last = NewMark(prefix.last.label);
    prefix.stored = Trail::kGone;
  } else if (prefix.last.end == frame_ && prefix.paths.label > prefix.paths.blank) {
    prefix.last.end = frame_ + 1;
    prefix.last.probability = std::max(prefix.last.probability, probs_[prefix.last.label]);
    prefix.stored = Trail::kGone;
  }
}

// Of hypotheses that end alike, only the best can win, and the beam would otherwise fill with
// respellings of earlier words. The others live on in the trail, for n-best lists.
void BeamSearch::Recombine() {
  const auto rank = [this](Slot slot) {
    return prefixes_[slot].paths.total + prefixes_[slot].outlook;
  };
  by_ending_.Clear(beam_.size());
  Slot count = 0;
  for (Slot slot : beam_) {
    Slot& place = by_ending_[prefixes_[slot].ending];
    if (place == kNoSlot) {
      place = count;
      beam_[count++] = slot;
      continue;
    }
    if (rank(slot) > rank(beam_[place])) std::swap(slot, beam_[place]);
    Prefix &winner = prefixes_[beam_[place]], &loser = prefixes_[slot];
    const auto handicap = static_cast<float>(rank(beam_[place]) - rank(slot));
    if (handicap < kSafeLead && winner.recent != loser.recent) {
      beam_[count++] = slot;
      continue;
    }
    // A loser whose last label came later has lost before, or does not fit the winner's times.
    if (loser.last.start <= winner.last.start) {
      winner.before = trail_.Fork(winner.before, loser.before, handicap);
      winner.stored = Trail::kGone;
    }
    spare_.push_back(slot);
  }
  beam_.resize(count);
}

// Hypotheses that left the best one long ago would otherwise shadow it, and hold memory, for ever.
void BeamSearch::Settle() {
  std::vector<Trail::Node> tips;
  for (const Slot slot : beam_) tips.push_back(prefixes_[slot].before);
  work_ += trail_.size();
  trail_.Settle(trail_.LastBefore(tips[0], frame_ - kHorizon), tips);

  size_t count = 0;
  for (size_t place = 0; place < tips.size(); ++place) {
    if (tips[place] == Trail::kGone) {
      spare_.push_back(beam_[place]);
      continue;
    }
    Prefix& prefix = prefixes_[beam_[count++] = beam_[place]];
    prefix.before = tips[place];
    prefix.stored = prefix.last.label == kNoLabel ? Trail::kRoot : Trail::kGone;
  }
  beam_.resize(count);
}

// A finalist is a prefix, or else an ending found earlier that turns off at one of its forks.
std::vector<Ending> BeamSearch::Best(size_t count) {
  struct Finalist {
    bool is_whole;  // false inside a word that a closed vocabulary lacks
    double score;
    Trail::Node node;
    const Prefix* prefix;
    size_t earlier, shared;  // that ending, and how many of its last marks follow `node`

    bool operator<(const Finalist& other) const {
      return std::pair(is_whole, score) < std::pair(other.is_whole, other.score);
    }
  };
  std::priority_queue<Finalist> finalists;
  for (const Slot slot : beam_) {
    Prefix& prefix = prefixes_[slot];
    const UnitScore& unit = OwnUnit(prefix);
    const double score = prefix.paths.total + scorer_.FinalScore(prefix.text, unit);
    finalists.push({unit.is_allowed, score, prefix.before, &prefix, 0, 0});
  }
  work_ += finalists.size();

  std::vector<Ending> endings;
  std::unordered_set<uint64_t> texts;
  while (!finalists.empty() && (endings.empty() || finalists.top().is_whole)) {
    const Finalist next = finalists.top();
    finalists.pop();
    std::vector<Mark> marks = trail_.Path(next.node);
    const size_t in_trail = marks.size();
    if (!next.prefix) {
      const std::vector<Mark>& earlier = endings[next.earlier].marks;
      marks.insert(marks.end(), earlier.end() - next.shared, earlier.end());
    } else if (next.prefix->last.label != kNoLabel) {
      marks.push_back(next.prefix->last);
    }
    work_ += marks.size();
    if (!next.is_whole) {
      marks.resize(marks.size() - std::min<size_t>(marks.size(), next.prefix->text.length));
    }
    if (!texts.insert(TextHash(marks)).second) continue;
    endings.push_back({std::move(marks), next.score});
    if (!next.is_whole || endings.size() >= std::min(count, options_.beam_width)) break;
    const size_t after = endings.back().marks.size() - in_trail;
    trail_.ForEachFork(next.node, [&](Trail::Node other, float handicap, size_t passed) {
      finalists.push(
          {true, next.score - handicap, other, nullptr, endings.size() - 1, after + passed});
    });
  }
  return endings;
}

// It stays spare until it is popped.
BeamSearch::Slot BeamSearch::SpareSlot() {
  if (spare_.empty()) {
    spare_.push_back(static_cast<Slot>(prefixes_.size()));
    prefixes_.emplace_back();
  }
  return spare_.back();
}

// Sets all that follows from the prefix's text.
void BeamSearch::SetText(Prefix& prefix) const {
  prefix.outlook = prefix.text.outlook();
  prefix.by_letter = scorer_.BestOutlookAfterLetter(prefix.text);
  prefix.by_space = scorer_.BestOutlookAfterSpace(prefix.text);
  const uint64_t labels = ngram::LowBits(prefix.recent, 8 * kShortEnding) << 32;
  prefix.ending = Chain(scorer_.EndingHash(prefix.text) ^ labels, prefix.last.label);
  prefix.has_unit = false;
}

double BeamSearch::Entering(const Prefix& parent, Label label) const {
  return (label == parent.last.label ? parent.paths.blank : parent.paths.total) + log_probs_[label];
}

Mark BeamSearch::NewMark(Label label) const { return {label, frame_, frame_ + 1, probs_[label]}; }

Trail::Node BeamSearch::Store(Prefix& prefix) {
  if (prefix.stored == Trail::kGone) prefix.stored = trail_.Add(prefix.before, prefix.last);
  return prefix.stored;
}

// Makes `text` that of the prefix and one more label. False if that label is forbidden.
bool BeamSearch::Extend(Prefix& prefix, Label label, TextState& text) {
  text = prefix.text;
  if (label == model_->labels.space) {
    const bool is_allowed = scorer_.AddSpace(text, OwnUnit(prefix));
    prefix.by_space = is_allowed ? text.outlook() : kImpossible;
    return is_allowed;
  }
  if (!scorer_.AddLetter(text, label)) return false;
  if (scorer_.EndsCharacterUnit(text)) scorer_.EndUnit(text, ScoreUnit(prefix, text, label));
  return true;
}

// `text` is the prefix's own, or that after one `extra` label.
UnitScore BeamSearch::ScoreUnit(const Prefix& prefix, const TextState& text, Label extra) {
  if (!scorer_.NeedsSpelling(text)) return scorer_.ScoreUnit(text, {});
  std::vector<Label> labels = trail_.LastLabels(prefix.before, text.length);
  if (prefix.last.label != kNoLabel) labels.push_back(prefix.last.label);
  if (extra != kNoLabel) labels.push_back(extra);
  std::string spelling;
  for (size_t back = text.length; back > 0; --back) {
    spelling += model_->labels.bytes[labels[labels.size() - back]];
  }
  return scorer_.ScoreUnit(text, spelling);
}

const UnitScore& BeamSearch::OwnUnit(Prefix& prefix) {
  if (!prefix.has_unit) prefix.unit = ScoreUnit(prefix, prefix.text, kNoLabel);
  prefix.has_unit = true;
  return prefix.unit;
}

// Equal for endings that differ only in doubled, leading or trailing spaces.
uint64_t BeamSearch::TextHash(const std::vector<Mark>& marks) const {
  const Label space = model_->labels.space;
  bool starts_word = trail_.last_settled() == kNoLabel || trail_.last_settled() == space;
  uint64_t hash = 0;
  for (const Mark& mark : marks) {
    if (mark.label != space) hash = Chain(hash, 2 * mark.label + starts_word);
    starts_word = mark.label == space;
  }
  return hash;
}

}  // namespace decoder
