#include "decoder/beam_search.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <unordered_set>
#include <utility>

namespace decoder {
namespace {

// Whatever the margin, this many hypotheses survive, and one in kShareKept of a wider beam.
// They carry the search through audio that the vocabulary cannot spell.
constexpr size_t kFewestKept = 16;
constexpr size_t kShareKept = 32;

// Of hypotheses that end alike, only the best can win. One more is kept for each this many places
// in the beam, so that an n-best list also differs in its earlier words.
constexpr size_t kPlacesPerRival = 128;

// Every kSettleEvery frames, the best hypothesis becomes final up to kHorizon frames ago.
constexpr int32_t kSettleEvery = 128;
constexpr int32_t kHorizon = 1024;

// No label starts deep inside a pause. Otherwise the many places where a faint label could fall
// would add up, over minutes of silence, to more than the silence itself.
constexpr float kQuietBlank = -0.01f;
constexpr int32_t kLongPause = 25;

size_t FewestKept(size_t beam_width) {
  return std::min(beam_width, std::max(kFewestKept, beam_width / kShareKept));
}

}  // namespace

BeamSearch::BeamSearch(const TextModel& model, const SearchOptions& options)
    : model_(&model),
      options_(options),
      scorer_(model),
      shortlist_(FewestKept(options.beam_width), options.beam_width, options.margin),
      log_probs_(model_->labels.classes()) {
  beam_.push_back(
      {1, 0, 0, kImpossible, 0, scorer_.Start(), Trail::kRoot, Mark{}, Trail::kRoot, {}});
}

void BeamSearch::Feed(const Frames& frames) {
  if (frames.classes != log_probs_.size()) throw std::invalid_argument("Wrong class count.");
  Check(frames);
  for (size_t frame = 0; frame < frames.count; ++frame) {
    Normalise(frames.row(frame), frames.classes, log_probs_.data());
    Step();
  }
}

void BeamSearch::Step() {
  shortlist_.Clear();
  IndexBeam();
  const bool labels_may_start = !InLongPause();
  OfferStays(labels_may_start);
  if (labels_may_start) OfferExtensions();
  AdoptShortlist();
  if (scorer_.spells() && IsPruning()) DropRivals();
  if (++frame_ % kSettleEvery == 0) Settle();
}

void BeamSearch::IndexBeam() {
  size_t size = 16;
  while (size < 4 * beam_.size()) size *= 2;
  places_.assign(size, -1);
  for (size_t place = 0; place < beam_.size(); ++place) {
    size_t slot = beam_[place].hash & (size - 1);
    while (places_[slot] >= 0) slot = (slot + 1) & (size - 1);
    places_[slot] = static_cast<int32_t>(place);
  }
}

int32_t BeamSearch::Find(uint64_t hash) const {
  const size_t mask = places_.size() - 1;
  size_t slot = hash & mask;
  while (places_[slot] >= 0 && beam_[places_[slot]].hash != hash) slot = (slot + 1) & mask;
  return places_[slot];
}

// A prefix in the beam collects its parent's alignments here, however unlikely its last label is.
// So every other extension has a single source, and can be judged before it is made.
void BeamSearch::OfferStays(bool labels_may_start) {
  stays_.resize(beam_.size());
  for (int32_t place = 0; place < static_cast<int32_t>(beam_.size()); ++place) {
    const Prefix& prefix = beam_[place];
    const Label label = prefix.last.label;
    Stay stay{prefix.total + log_probs_.back(), kImpossible, 0, -1};
    if (label != kNoLabel) stay.label = prefix.label + log_probs_[label];
    if (const int32_t parent = labels_may_start ? Find(prefix.parent_hash) : -1; parent >= 0) {
      const double entering = Entering(beam_[parent], label);
      if (entering > std::max(stay.blank, stay.label)) stay.restarts_from = parent;
      stay.label = LogAdd(stay.label, entering);
    }
    stay.total = LogAdd(stay.blank, stay.label);
    stays_[place] = stay;
    shortlist_.Offer({stay.total + prefix.text.outlook(), place, kNoLabel});
  }
  shortlist_.Tighten();
  work_ += beam_.size();
}

bool BeamSearch::IsPruning() const {
  return shortlist_.has_overflowed() && std::isfinite(options_.margin);
}

bool BeamSearch::InLongPause() {
  quiet_frames_ = log_probs_.back() > kQuietBlank ? quiet_frames_ + 1 : 0;
  return quiet_frames_ > kLongPause && IsPruning();
}

// The classes that pass the cut-offs and might reach the shortlist, likeliest first.
void BeamSearch::ChooseLabels() {
  double reach = kImpossible;
  for (size_t place = 0; place < beam_.size(); ++place) {
    reach = std::max({reach, reach_[place], reach_by_space_[place]});
  }
  chosen_labels_.clear();
  for (Label label = 0; label < static_cast<Label>(log_probs_.size()); ++label) {
    if (reach + log_probs_[label] > shortlist_.floor()) chosen_labels_.push_back(label);
  }
  const auto likelier = [this](Label a, Label b) {
    return log_probs_[a] != log_probs_[b] ? log_probs_[a] > log_probs_[b] : a < b;
  };
  if (chosen_labels_.size() > options_.cutoff_top_n) {
    std::nth_element(chosen_labels_.begin(), chosen_labels_.begin() + options_.cutoff_top_n,
                     chosen_labels_.end(), likelier);
    chosen_labels_.resize(options_.cutoff_top_n);
  }
  std::sort(chosen_labels_.begin(), chosen_labels_.end(), likelier);
  if (options_.cutoff_prob >= 1) return;
  size_t count = 0;
  for (double sum = 0; count < chosen_labels_.size() && sum < options_.cutoff_prob; ++count) {
    sum += std::exp(log_probs_[chosen_labels_[count]]);
  }
  chosen_labels_.resize(count);
}

void BeamSearch::OfferExtensions() {
  reach_.resize(beam_.size());
  reach_by_space_.resize(beam_.size());
  for (size_t place = 0; place < beam_.size(); ++place) {
    const Prefix& prefix = beam_[place];
    reach_[place] = prefix.total + scorer_.BestOutlookAfterLetter(prefix.text);
    reach_by_space_[place] = prefix.total + scorer_.BestOutlookAfterAny(prefix.text);
  }
  ChooseLabels();
  const double best_reach = *std::max_element(reach_.begin(), reach_.end());
  for (const Label label : chosen_labels_) {
    const bool is_space = label == model_->labels.space;
    const double log_prob = log_probs_[label];
    if (label == model_->labels.blank()) continue;
    if (!is_space && best_reach + log_prob <= shortlist_.floor()) continue;
    const double* reach = (is_space ? reach_by_space_ : reach_).data();
    const auto count = static_cast<int32_t>(beam_.size());
    for (int32_t place = 0; place < count; ++place) {
      if (reach[place] + log_prob > shortlist_.floor()) OfferExtension(place, label);
    }
  }
}

void BeamSearch::OfferExtension(int32_t source, Label label) {
  ++work_;
  Prefix& parent = beam_[source];
  const std::optional<TextState> text = TextAfter(parent, label);
  if (!text) return;
  const double rank = Entering(parent, label) + text->outlook();
  if (rank > shortlist_.floor() && Find(Chain(parent.hash, label)) < 0) {
    shortlist_.Offer({rank, source, label});
  }
}

void BeamSearch::AdoptShortlist() {
  next_beam_.clear();
  for (const Candidate& chosen : shortlist_.Tighten()) {
    if (chosen.label == kNoLabel) {
      Prolong(next_beam_.emplace_back(beam_[chosen.source]), stays_[chosen.source]);
    } else {
      next_beam_.push_back(Extended(chosen.source, chosen.label));
    }
  }
  beam_.swap(next_beam_);
}

// Where any word can be spelt, the beam would otherwise fill with respellings of earlier words.
void BeamSearch::DropRivals() {
  endings_.clear();
  for (size_t place = 0; place < beam_.size(); ++place) {
    const Prefix& prefix = beam_[place];
    endings_.emplace_back(prefix.text.EndingHash(), -prefix.total - prefix.text.outlook(), place);
  }
  std::sort(endings_.begin(), endings_.end());
  const size_t kept = 1 + options_.beam_width / kPlacesPerRival;
  next_beam_.clear();
  for (size_t i = 0; i < endings_.size(); ++i) {
    const auto& [ending, cost, place] = endings_[i];
    if (i < kept || std::get<0>(endings_[i - kept]) != ending) next_beam_.push_back(beam_[place]);
  }
  beam_.swap(next_beam_);
}

void BeamSearch::Prolong(Prefix& prefix, const Stay& stay) {
  prefix.blank = stay.blank;
  prefix.label = stay.label;
  prefix.total = stay.total;
  if (stay.restarts_from >= 0) {
    prefix.before = Store(beam_[stay.restarts_from]);
    prefix.last = NewMark(prefix.last.label);
    prefix.stored = Trail::kGone;
  } else if (prefix.last.end == frame_ && stay.label > stay.blank) {
    prefix.last.end = frame_ + 1;
    prefix.last.probability =
        std::max(prefix.last.probability, std::exp(log_probs_[prefix.last.label]));
    prefix.stored = Trail::kGone;
  }
}

BeamSearch::Prefix BeamSearch::Extended(int32_t source, Label label) {
  Prefix& parent = beam_[source];
  const double entering = Entering(parent, label);
  return {Chain(parent.hash, label), parent.hash,   kImpossible,    entering,     entering,
          *TextAfter(parent, label), Store(parent), NewMark(label), Trail::kGone, {}};
}

// Hypotheses that left the best one long ago would otherwise shadow it, and hold memory, for ever.
void BeamSearch::Settle() {
  const Prefix& best =
      *std::max_element(beam_.begin(), beam_.end(), [](const Prefix& a, const Prefix& b) {
        return a.total + a.text.outlook() < b.total + b.text.outlook();
      });
  std::vector<Trail::Node> tips;
  for (const Prefix& prefix : beam_) tips.push_back(prefix.before);
  work_ += trail_.size();
  trail_.Settle(trail_.LastBefore(best.before, frame_ - kHorizon), tips);

  next_beam_.clear();
  for (size_t place = 0; place < beam_.size(); ++place) {
    if (tips[place] == Trail::kGone) continue;
    Prefix& prefix = next_beam_.emplace_back(beam_[place]);
    prefix.before = tips[place];
    prefix.stored = prefix.last.label == kNoLabel ? Trail::kRoot : Trail::kGone;
  }
  beam_.swap(next_beam_);
}

std::vector<Ending> BeamSearch::Best(size_t count) {
  struct Finalist {
    bool is_whole;  // false inside a word that a closed vocabulary lacks
    double score;
    const Prefix* prefix;
  };
  std::vector<Finalist> finalists;
  for (Prefix& prefix : beam_) {
    const UnitScore& unit = OwnUnit(prefix);
    const double score = prefix.total + scorer_.FinalScore(prefix.text, unit);
    finalists.push_back({unit.is_allowed, score, &prefix});
  }
  const auto worse = [](const Finalist& a, const Finalist& b) {
    return std::pair(a.is_whole, a.score) < std::pair(b.is_whole, b.score);
  };
  std::make_heap(finalists.begin(), finalists.end(), worse);
  work_ += finalists.size();

  std::vector<Ending> endings;
  std::unordered_set<uint64_t> texts;
  for (; !finalists.empty() && endings.size() < count; finalists.pop_back()) {
    std::pop_heap(finalists.begin(), finalists.end(), worse);
    const Finalist& next = finalists.back();
    if (!next.is_whole && !endings.empty()) break;
    std::vector<Mark> marks = MarksOf(*next.prefix);
    work_ += marks.size();
    if (!next.is_whole) {
      marks.resize(marks.size() - std::min<size_t>(marks.size(), next.prefix->text.length));
    }
    if (texts.insert(TextHash(marks)).second) endings.push_back({std::move(marks), next.score});
  }
  return endings;
}

double BeamSearch::Entering(const Prefix& parent, Label label) const {
  return (label == parent.last.label ? parent.blank : parent.total) + log_probs_[label];
}

Mark BeamSearch::NewMark(Label label) const {
  return {label, frame_, frame_ + 1, std::exp(log_probs_[label])};
}

Trail::Node BeamSearch::Store(Prefix& prefix) {
  if (prefix.stored == Trail::kGone) prefix.stored = trail_.Add(prefix.before, prefix.last);
  return prefix.stored;
}

std::optional<TextState> BeamSearch::TextAfter(Prefix& prefix, Label label) {
  if (label == model_->labels.space) return scorer_.AfterSpace(prefix.text, OwnUnit(prefix));
  const std::optional<TextState> text = scorer_.AfterLetter(prefix.text, label);
  if (!text || !scorer_.EndsCharacterUnit(*text)) return text;
  return scorer_.AfterUnit(*text, ScoreUnit(prefix, *text, label));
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
  if (!prefix.unit) prefix.unit = ScoreUnit(prefix, prefix.text, kNoLabel);
  return *prefix.unit;
}

std::vector<Mark> BeamSearch::MarksOf(const Prefix& prefix) const {
  std::vector<Mark> marks = trail_.Path(prefix.before);
  if (prefix.last.label != kNoLabel) marks.push_back(prefix.last);
  return marks;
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
