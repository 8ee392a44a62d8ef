#include "keywords/spotter.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <utility>

namespace deepspeech::keywords {
namespace {

// The columns of a row, before those of the labels.
enum : std::size_t { kUnused, kBlank, kEdge, kAnywhere, kFirstLabel };

constexpr double kDust = 1e-290;  // added to every state, since subnormal numbers are slow
constexpr double kFaintest = 1e-250;
constexpr double kSlack = 0.5;  // frames by which two hits may overlap

}  // namespace

Spotter::Spotter(const Labels& labels, const std::vector<Spelling>& spellings,
                 std::vector<double> least)
    : column_of_(1 << 16),
      row_(kFirstLabel),
      least_(std::move(least)),
      decay_(labels.decay),
      missing_edge_(labels.missing_edge),
      hits_(least_.size()) {
  if (labels.blank < 0 || labels.blank >= 1 << 16) throw std::invalid_argument("too many classes");
  column_of_[labels.blank] = kBlank;
  const auto column = [&](std::int32_t label) -> std::size_t {
    if (label < 0 || label >= labels.blank) throw std::invalid_argument("no such label");
    if (!column_of_[label]) {
      column_of_[label] = static_cast<std::uint32_t>(row_.size());
      row_.push_back(0);
    }
    return column_of_[label];
  };
  for (const std::int32_t label : labels.edges) edges_.push_back(column(label));
  for (const Spelling& spelling : spellings) {
    if (spelling.labels.empty() || spelling.keyword >= least_.size()) {
      throw std::invalid_argument("a spelling needs labels and a keyword");
    }
    std::vector<Position> positions;
    for (const std::int32_t label : spelling.labels) {
      const bool repeats = !positions.empty() && positions.back().column == column(label);
      positions.push_back({column(label), repeats ? 0.0 : 1.0, {}, {}});
    }
    searches_.push_back({spelling.keyword, spelling.open_start ? kAnywhere : kEdge,
                         spelling.open_end ? kAnywhere : kEdge, spelling.weight, positions});
  }
  for (std::size_t cost = 0; cost < probability_.size(); ++cost) {
    probability_[cost] = std::exp(-static_cast<double>(cost) / kCostsPerNat);
  }
  for (double& probability : least_) probability = std::max(probability, kFaintest);
  reset();
}

void Spotter::reset() {
  now_ = 0;
  taken_to_.assign(least_.size(), std::numeric_limits<double>::lowest());
  for (std::vector<Hit>& hits : hits_) hits.clear();
  for (Search& search : searches_) {
    search.on_edge = 1;  // the audio's start is one
    search.after_edge = search.blank_end = 0;
    for (Position& position : search.positions) position.on_label = position.on_blank = {};
  }
}

void Spotter::feed(const std::uint8_t* records, std::size_t count, std::size_t width) {
  if (width != kNarrow && width != kWide) throw std::invalid_argument("these are no records");
  for (const std::uint8_t* record = records; record != records + count * width; record += width) {
    read(record, width == kWide);
    const double frames = record[kClasses + 1];
    for (auto search = searches_.begin(); search != searches_.end();) {
      const std::size_t keyword = search->keyword;
      Paths done;
      double end = 0;
      for (; search != searches_.end() && search->keyword == keyword; ++search) {
        step(*search, frames, done, end);
      }
      if (done.mass >= least_[keyword]) {
        offer({keyword, done.start / done.mass, end / done.mass, done.mass});
      }
    }
    now_ += frames;
  }
}

void Spotter::read(const std::uint8_t* record, bool is_wide) {
  const double decay = decay_[record[kClasses + 1]];
  std::fill(row_.begin(), row_.end(), probability_[record[kClasses]] * decay);
  for (std::size_t n = 0; n < kClasses; ++n) {
    const std::size_t label = record[kClasses + 2 + n] | (is_wide ? record[kNarrow + n] << 8 : 0);
    row_[column_of_[label]] = probability_[record[n]] * decay;
  }
  row_[kEdge] = missing_edge_;
  for (const std::size_t edge : edges_) row_[kEdge] = std::max(row_[kEdge], row_[edge]);
  row_[kAnywhere] = 1;
}

// Adds to `done` the paths whose closing edge is this record, and to `end` their weighted ends.
void Spotter::step(Search& search, double frames, Paths& done, double& end) const {
  const double blank = row_[kBlank], closing = row_[search.last_edge] * search.weight;
  const Position& last = search.positions.back();
  const double ends = last.on_label.mass * now_ + search.blank_end;
  done.mass += (last.on_label.mass + last.on_blank.mass) * closing;
  done.start += (last.on_label.start + last.on_blank.start) * closing;
  end += ends * closing;
  search.blank_end = ends * blank + kDust;

  // Only the best opening edge counts, or one that is missing would count once for each frame.
  const double opened = std::max(search.on_edge, search.after_edge);
  search.after_edge = opened * blank;
  search.on_edge = row_[search.first_edge];
  Paths label_before, blank_before{opened, opened * (now_ + (frames - 1) / 2)};
  for (Position& position : search.positions) {
    const Paths on_label = position.on_label, on_blank = position.on_blank;
    const double label = row_[position.column], skip = position.may_skip;
    position.on_label = {
        (on_label.mass + blank_before.mass + skip * label_before.mass) * label + kDust,
        (on_label.start + blank_before.start + skip * label_before.start) * label + kDust};
    position.on_blank = {(on_label.mass + on_blank.mass) * blank + kDust,
                         (on_label.start + on_blank.start) * blank + kDust};
    label_before = on_label;
    blank_before = on_blank;
  }
}

void Spotter::offer(const Hit& hit) {
  if (hit.start < taken_to_[hit.keyword] - kSlack) return;
  std::vector<Hit>& hits = hits_[hit.keyword];
  std::size_t kept = hits.size();
  for (; kept && hit.start < hits[kept - 1].end - kSlack; --kept) {
    if (hits[kept - 1].probability >= hit.probability) return;
  }
  hits.resize(kept);
  hits.push_back(hit);
}

std::vector<Hit> Spotter::take(double until) {
  std::vector<Hit> taken;
  for (std::vector<Hit>& hits : hits_) {
    const auto later =
        std::find_if(hits.begin(), hits.end(), [&](const Hit& hit) { return hit.end > until; });
    if (later != hits.begin()) taken_to_[later[-1].keyword] = later[-1].end;
    taken.insert(taken.end(), hits.begin(), later);
    hits.erase(hits.begin(), later);
  }
  return taken;
}

}  // namespace deepspeech::keywords
