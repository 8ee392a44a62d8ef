// A vocabulary as a trie of labels, which tells how good a word can still turn out.
// The scorer's own acceptor cannot: it merges the endings of different words.
#pragma once

#include <cstdint>

#include "decoder/labels.h"
#include "decoder/word_lm.h"
#include "ngram/acceptor.h"
#include "ngram/large_vector.h"

namespace decoder {

class Lexicon {
 public:
  using Node = uint32_t;
  static constexpr Node kRoot = 0;
  static constexpr Node kOutside = UINT32_MAX;  // no word starts so
  static constexpr ngram::WordId kNoWord = UINT32_MAX;

  // The acceptor must be acyclic. Throws ngram::FormatError if it has labels beyond `labels`.
  Lexicon(const ngram::Acceptor& acceptor, const Labels& labels, const WordLm& model);

  Node Next(Node node, Label label) const {
    if (node == kOutside) return kOutside;
    const Branch* first = branches_.data() + branches_[node].first_child;
    size_t count = branches_[node + 1].first_child - branches_[node].first_child;
    if (count == 0) return kOutside;
    for (; count > 1; count -= count / 2) first += first[count / 2].label <= label ? count / 2 : 0;
    return first->label == label ? static_cast<Node>(first - branches_.data()) : kOutside;
  }

  // The word that ends here.
  ngram::WordId word(Node node) const { return node == kOutside ? kNoWord : branches_[node].word; }

  // The highest unigram ln P of the words that start so.
  float best_log_prob(Node node) const { return branches_[node].best_log_prob; }

 private:
  struct Branch {
    Label label;       // the one that leads here
    Node first_child;  // children are adjacent, and end where the next node's begin
    ngram::WordId word;
    float best_log_prob;
  };

  void SpreadBestLogProbs();

  ngram::LargeVector<Branch> branches_;  // breadth first, then a sentinel
};

}  // namespace decoder
