// Finds keywords in a network's output, by CTC's forward algorithm with a free start.
//
// In each frame a keyword has the probability of all paths that spell it between two word edges and
// end there. Of the peaks that overlap, the highest is a hit. Its times are the paths' means.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace deepspeech::keywords {

// A record stands for one frame or several, in bytes: the costs of its likeliest classes, the cost
// of any other, its number of frames, those classes' low bytes, and in a wide one their high bytes.
constexpr std::size_t kClasses = 15;
constexpr std::size_t kNarrow = 2 * kClasses + 2, kWide = kNarrow + kClasses;
constexpr int kCostsPerNat = 16;

struct Spelling {
  std::size_t keyword;  // its spellings are adjacent, and their probabilities add up
  std::vector<std::int32_t> labels;
  double weight;
  bool open_start, open_end;  // it may begin, or end, inside a word
};

struct Labels {
  std::int32_t blank;               // the last class
  std::vector<std::int32_t> edges;  // those that part words
  double missing_edge;              // the probability of an edge where none is written
  std::array<double, 256> decay;    // of a path that lasts through a record of so many frames
};

struct Hit {
  std::size_t keyword;
  double start, end;  // in frames
  double probability;
};

class Spotter {
 public:
  // `least` has the lowest probability of a hit, for each keyword.
  Spotter(const Labels& labels, const std::vector<Spelling>& spellings, std::vector<double> least);

  void feed(const std::uint8_t* records, std::size_t count, std::size_t width);

  // The hits so far that end by that frame. No later hit of a keyword overlaps one that was taken.
  std::vector<Hit> take(double until);

  // Starts again at frame 0.
  void reset();

  double frames() const { return now_; }

 private:
  // Paths' probability, and the sum of each one's probability times the frame of its first label.
  struct Paths {
    double mass = 0, start = 0;
  };
  struct Position {
    std::size_t column;
    double may_skip;  // 1 if it may follow the label before with no blank between, or else 0
    Paths on_label, on_blank;
  };
  struct Search {
    std::size_t keyword, first_edge, last_edge;  // the edges are columns
    double weight;
    std::vector<Position> positions;
    double on_edge = 0, after_edge = 0;  // before the first label
    double blank_end = 0;  // as Paths::start, of the last label's end, for the blanks after it
  };

  void read(const std::uint8_t* record, bool is_wide);
  void step(Search& search, double frames, Paths& done, double& end) const;
  void offer(const Hit& hit);

  std::vector<std::uint32_t> column_of_;  // by class; 0 for those that nothing needs
  std::vector<std::size_t> edges_;
  std::vector<double> row_, least_, taken_to_;
  std::array<double, 256> probability_, decay_;
  double missing_edge_, now_ = 0;
  std::vector<Search> searches_;
  std::vector<std::vector<Hit>> hits_;
};

}  // namespace deepspeech::keywords
