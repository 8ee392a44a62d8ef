#include "decoder/prefix_scorer.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>

#include "decoder/shortlist.h"

namespace decoder {
namespace {

// Alignments that start this far below the prefix's sum are dropped.
constexpr double kNegligible = 40;

}  // namespace

PrefixScorer::PrefixScorer(const TextModel& model, const Frames& frames)
    : model_(&model),
      scorer_(model),
      frames_(frames.count),
      classes_(frames.classes),
      log_probs_(frames.count * frames.classes) {
  if (classes_ != model.labels.classes()) throw std::invalid_argument("Wrong class count.");
  Check(frames);
  std::vector<float> probs(classes_);
  root_.text = scorer_.Start();
  root_.paths.push_back({0, kImpossible});
  for (size_t frame = 0; frame < frames_; ++frame) {
    Normalise(frames.row(frame), classes_, &log_probs_[frame * classes_], probs.data());
    const double silence = root_.paths.back().blank + LogProb(frame, model.labels.blank());
    root_.paths.push_back({silence, kImpossible});
  }
}

PrefixScore PrefixScorer::Score(const std::vector<Label>& labels, bool is_whole) {
  Prefix* prefix = &root_;
  for (const Label label : labels) {
    if (label < 0 || label >= model_->labels.blank()) throw std::invalid_argument("No such label.");
    prefix = &Child(*prefix, label);
  }
  if (!is_whole) {
    return {prefix->ctc, prefix->is_allowed ? prefix->text.outlook() : kImpossible, prefix->frame};
  }
  FindPaths(*prefix);
  const Paths end = prefix->paths.back();
  double text = kImpossible;
  if (prefix->is_allowed) {
    const UnitScore unit = ScoreUnit(*prefix, prefix->text);
    if (unit.is_allowed) text = scorer_.FinalScore(prefix->text, unit);
  }
  return {LogAdd(end.blank, end.label), text, prefix->frame};
}

PrefixScorer::Prefix& PrefixScorer::Child(Prefix& parent, Label label) {
  const auto [place, is_new] = parent.children.try_emplace(label);
  Prefix& child = place->second;
  if (!is_new) return child;
  FindPaths(parent);
  child.parent = &parent;
  child.last = label;
  child.ctc = kImpossible;
  double best = kImpossible;
  for (size_t step = 0; step + 1 < parent.paths.size(); ++step) {
    const double entering = Entering(parent, step, label);
    child.ctc = LogAdd(child.ctc, entering);
    if (entering > best) best = entering, child.frame = static_cast<int32_t>(parent.first + step);
  }

  TextState& text = child.text = parent.text;
  if (!parent.is_allowed) {
    child.is_allowed = false;
  } else if (label == model_->labels.space) {
    child.is_allowed = scorer_.AddSpace(text, ScoreUnit(parent, text));
  } else {
    child.is_allowed = scorer_.AddLetter(text, label);
    if (child.is_allowed && scorer_.EndsCharacterUnit(text)) {
      scorer_.EndUnit(text, ScoreUnit(child, text));
    }
  }
  return child;
}

void PrefixScorer::FindPaths(Prefix& prefix) const {
  if (!prefix.paths.empty()) return;
  const Prefix& parent = *prefix.parent;
  size_t step = 0;
  const size_t steps = parent.paths.size() - 1;
  while (step < steps && Entering(parent, step, prefix.last) < prefix.ctc - kNegligible) ++step;
  prefix.first = parent.first + step;
  prefix.paths.reserve(steps - step + 1);
  prefix.paths.push_back({kImpossible, kImpossible});
  for (; step < steps; ++step) {
    const size_t frame = parent.first + step;
    const Paths before = prefix.paths.back();
    prefix.paths.push_back(
        {LogAdd(before.blank, before.label) + LogProb(frame, model_->labels.blank()),
         LogAdd(before.label + LogProb(frame, prefix.last), Entering(parent, step, prefix.last))});
  }
}

// ln P of the parent's alignments up to that place in its paths, and of `label` in the next frame.
double PrefixScorer::Entering(const Prefix& parent, size_t place, Label label) const {
  const Paths paths = parent.paths[place];
  return (label == parent.last ? paths.blank : LogAdd(paths.blank, paths.label)) +
         LogProb(parent.first + place, label);
}

UnitScore PrefixScorer::ScoreUnit(const Prefix& prefix, const TextState& text) {
  std::string spelling;
  if (scorer_.NeedsSpelling(text)) {
    const Prefix* each = &prefix;
    for (uint32_t left = text.length; left > 0; --left, each = each->parent) {
      spelling.insert(0, model_->labels.bytes[each->last]);
    }
  }
  return scorer_.ScoreUnit(text, spelling);
}

}  // namespace decoder
