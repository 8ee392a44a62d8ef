// CTC prefix beam search (Hannun et al. 2014, arXiv:1408.2873), one frame at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "decoder/frames.h"
#include "decoder/shortlist.h"
#include "decoder/text_scorer.h"
#include "decoder/trail.h"

namespace decoder {

struct SearchOptions {
  size_t beam_width;
  double margin;  // infinity turns off all pruning but the beam's width and the cut-offs
  double cutoff_prob;
  size_t cutoff_top_n;
};

// What follows the settled marks in one hypothesis.
struct Ending {
  std::vector<Mark> marks;
  double score;
};

// The search over one utterance. A copy goes on independently.
class BeamSearch {
 public:
  // `model` must outlive the search.
  BeamSearch(const TextModel& model, const SearchOptions& options);

  // Refused frames leave the search as it was.
  void Feed(const Frames& frames);

  // The best distinct endings if the utterance stopped here, best first. At least one.
  std::vector<Ending> Best(size_t count);

  // The marks that all hypotheses have come to share since the last call.
  std::vector<Mark> TakeSettled() { return trail_.TakeSettled(); }

  // Hypotheses, candidates and marks handled so far, and hypotheses and marks held now.
  uint64_t work() const { return work_; }
  size_t held() const { return beam_.size() + trail_.size(); }

 private:
  // One label sequence, with the summed probability of the alignments that spell it.
  struct Prefix {
    uint64_t hash, parent_hash;
    double blank, label,
        total;  // ln P of the alignments that end in a blank, in a label, in either
    TextState text;
    Trail::Node before;  // the marks before `last`
    Mark last;
    Trail::Node stored;             // `last` in the trail, or kGone until a longer prefix needs it
    std::optional<UnitScore> unit;  // the score of the unit being spelt, once it has been needed
  };

  // What becomes of a prefix in the frame at hand if it stays as it is.
  struct Stay {
    double blank, label, total;
    int32_t restarts_from;  // the parent, if most of the probability now comes from it; else -1
  };

  void Step();
  void IndexBeam();
  int32_t Find(uint64_t hash) const;
  void OfferStays(bool labels_may_start);
  bool IsPruning() const;
  bool InLongPause();
  void ChooseLabels();
  void OfferExtensions();
  void OfferExtension(int32_t source, Label label);
  void AdoptShortlist();
  void DropRivals();
  void Prolong(Prefix& prefix, const Stay& stay);
  Prefix Extended(int32_t source, Label label);
  void Settle();

  double Entering(const Prefix& parent, Label label) const;
  Mark NewMark(Label label) const;
  Trail::Node Store(Prefix& prefix);
  std::optional<TextState> TextAfter(Prefix& prefix, Label label);
  UnitScore ScoreUnit(const Prefix& prefix, const TextState& text, Label extra);
  const UnitScore& OwnUnit(Prefix& prefix);
  std::vector<Mark> MarksOf(const Prefix& prefix) const;
  uint64_t TextHash(const std::vector<Mark>& marks) const;

  const TextModel* model_;
  SearchOptions options_;
  TextScorer scorer_;
  Shortlist shortlist_;
  Trail trail_;
  std::vector<Prefix> beam_;
  int32_t frame_ = 0;
  int32_t quiet_frames_ = 0;
  uint64_t work_ = 0;

  // Scratch space for the frame at hand.
  std::vector<float> log_probs_;
  std::vector<Label> chosen_labels_;
  std::vector<int32_t> places_;  // open-addressed: a prefix's hash to its place in the beam
  std::vector<Stay> stays_;
  std::vector<double> reach_, reach_by_space_;  // bounds on a child's rank, less its label's ln P
  std::vector<Prefix> next_beam_;
  std::vector<std::tuple<uint64_t, double, size_t>> endings_;  // hash, minus the rank, place
};

}  // namespace decoder
