// CTC prefix beam search (Hannun et al. 2014, arXiv:1408.2873), one frame at a time.
#pragma once

#include <cstdint>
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
  size_t held() const { return prefixes_.size() + trail_.size(); }

 private:
  using Slot = int32_t;  // an index of `prefixes_`
  static constexpr Slot kNoSlot = -1;

  // ln P of the alignments that end in a blank, in a label, and in either.
  struct Paths {
    double blank, label, total;
  };

  // One label sequence, with the summed probability of the alignments that spell it.
  struct Prefix {
    uint64_t hash, parent_hash;
    Paths paths;
    Paths next;                  // after the frame at hand
    double outlook;              // its text's
    double by_letter, by_space;  // no child's outlook is higher
    uint64_t recent;             // the lowest byte of each of the last few labels
    uint64_t ending;             // equal for prefixes that may be recombined
    Mark last;
    Trail::Node before;   // the marks before `last`
    Trail::Node stored;   // `last` in the trail, or kGone until a longer prefix needs it
    Trail::Node restart;  // the parent's marks, if most of `next` comes from it; else kGone
    int32_t chosen_at;    // the last frame that it survived
    bool has_unit;
    TextState text;
    UnitScore unit;  // the score of the unit being spelt, once it has been needed
  };

  // From hashes to slots, for one frame.
  class Index {
   public:
    void Clear(size_t count);

    // kNoSlot for a new hash, which is added by assigning to the result.
    Slot& operator[](uint64_t hash) {
      size_t place = hash & mask_;
      while (slots_[place] != kNoSlot && hashes_[place] != hash) place = (place + 1) & mask_;
      hashes_[place] = hash;
      return slots_[place];
    }

   private:
    std::vector<Slot> slots_;
    std::vector<uint64_t> hashes_;
    size_t mask_ = 0;
  };

  void Step();
  bool IsPruning() const;
  bool InLongPause();
  void OfferStays(bool labels_may_start);
  void OfferExtensions();
  void OfferLabel(Label label);
  void ChooseLabels(double lowest);
  void OfferExtension(Slot source, Label label, double bar);
  void AdoptShortlist();
  void Advance(Prefix& prefix);
  void Recombine();
  void Settle();

  Slot SpareSlot();
  void SetText(Prefix& prefix) const;
  double Entering(const Prefix& parent, Label label) const;
  Mark NewMark(Label label) const;
  Trail::Node Store(Prefix& prefix);
  bool Extend(Prefix& prefix, Label label, TextState& text);
  UnitScore ScoreUnit(const Prefix& prefix, const TextState& text, Label extra);
  const UnitScore& OwnUnit(Prefix& prefix);
  uint64_t TextHash(const std::vector<Mark>& marks) const;

  const TextModel* model_;
  SearchOptions options_;
  TextScorer scorer_;
  Shortlist shortlist_;
  Trail trail_;
  std::vector<Prefix> prefixes_;  // each stays in its slot for life: they are large
  std::vector<Slot> beam_;        // the best is first
  std::vector<Slot> spare_;
  Index by_hash_;  // of the beam
  int32_t frame_ = 0;
  int32_t quiet_frames_ = 0;
  uint64_t work_ = 0;

  // Scratch space for the frame at hand.
  std::vector<float> log_probs_, probs_;
  std::vector<Label> chosen_labels_;
  std::vector<double> reach_, reach_by_space_;  // bounds on a child's rank, less its label's ln P
  double best_reach_ = 0, best_reach_by_space_ = 0;
  std::vector<int32_t> hopeful_;  // places in the beam
  std::vector<Slot> born_;
  Index by_ending_;
};

}  // namespace decoder
