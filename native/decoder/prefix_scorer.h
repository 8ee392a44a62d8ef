// Scores texts that another search proposes, label by label: by CTC (Watanabe et al. 2017,
// doi:10.1109/JSTSP.2017.2763455, algorithm 2) and by the text model.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "decoder/frames.h"
#include "decoder/text_scorer.h"

namespace decoder {

// Natural logarithms, and -infinity for what the frames or a closed vocabulary cannot spell.
struct PrefixScore {
  double ctc, text;
  int32_t frame;  // at which the last label most likely starts
};

// Belongs to one utterance. It remembers each prefix, so a longer one costs only its new labels.
class PrefixScorer {
 public:
  // `model` must outlive this.
  PrefixScorer(const TextModel& model, const Frames& frames);
  PrefixScorer(const PrefixScorer&) = delete;  // its prefixes point at each other

  // Of all texts that start with `labels`, or with `is_whole` of that text alone.
  PrefixScore Score(const std::vector<Label>& labels, bool is_whole);

 private:
  // ln P of the alignments of the frames so far that end in a blank, and in the last label.
  struct Paths {
    double blank, label;
  };

  struct Prefix {
    const Prefix* parent = nullptr;
    Label last = kNoLabel;
    int32_t frame = 0;
    double ctc = 0;
    bool is_allowed = true;
    TextState text;
    size_t first = 0;          // the count of frames that `paths` starts at
    std::vector<Paths> paths;  // only as far as they matter. Empty until they are needed
    std::map<Label, Prefix> children;
  };

  Prefix& Child(Prefix& parent, Label label);
  void FindPaths(Prefix& prefix) const;
  double Entering(const Prefix& parent, size_t place, Label label) const;
  double LogProb(size_t frame, Label label) const { return log_probs_[frame * classes_ + label]; }
  UnitScore ScoreUnit(const Prefix& prefix, const TextState& text);

  const TextModel* model_;
  TextScorer scorer_;
  size_t frames_, classes_;
  std::vector<float> log_probs_;
  Prefix root_;
};

}  // namespace decoder
