#include "ngram/corpus.h"

#include <algorithm>

namespace ngram {
namespace {

constexpr size_t kSampledSentences = 1 << 20;
constexpr size_t kUsualWordBytes = 24;

bool IsSeparator(char c) { return c == ' ' || (c >= '\t' && c <= '\r') || c == '\0'; }
bool IsContinuationByte(char c) { return (c & 0xc0) == 0x80; }

bool IsMarker(std::string_view word) {
  return word[0] == '<' && (word == kBeginText || word == kEndText || word == kUnknownText ||
                            word == "<UNK>" || word == kSpaceText);
}

// Saved in scorer files, so it must never change.
uint64_t ExtendSentenceHash(uint64_t hash, std::string_view unit, uint64_t unit_hash) {
  if (unit == " ") return hash;
  hash = (hash ^ unit_hash) * 0x9e3779b97f4a7c15u;
  return hash ^ hash >> 32;
}

}  // namespace

uint64_t HashSentence(const std::vector<std::string>& units) {
  uint64_t hash = 0;
  for (const std::string& unit : units) hash = ExtendSentenceHash(hash, unit, HashWord(unit));
  return hash;
}

Corpus::Corpus(Units units) : units_(units) {
  for (const std::string_view marker : {kUnknownText, kBeginText, kEndText}) {
    Number(marker, HashWord(marker));
  }
}

void Corpus::Add(std::string_view text) {
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    AddLine(text.substr(0, end));
    text.remove_prefix(end);
  }
}

void Corpus::AddLine(std::string_view line) {
  bool is_started = false;
  sentence_hash_ = 0;
  while (!line.empty()) {
    size_t size = 0;
    while (size < line.size() && !IsSeparator(line[size])) ++size;
    std::string_view word = line.substr(0, size);
    line.remove_prefix(std::min(size + 1, line.size()));
    if (word.empty() || IsMarker(word)) continue;
    if (units_ == Units::kWords && word.size() > kLongestWord) {
      ++overlong_words_;
      continue;
    }

    if (!is_started) Push(kCorpusBegin);
    if (is_started && units_ == Units::kCharactersAndSpaces) AddUnit(" ");
    is_started = true;
    for (; !word.empty(); word.remove_prefix(size)) {
      size = units_ == Units::kWords ? word.size() : 1;
      while (size < word.size() && IsContinuationByte(word[size])) ++size;
      AddUnit(word.substr(0, size));
    }
  }
  if (!is_started) return;
  Push(kCorpusEnd);
  if (sentence_hash_ <= highest_useful_hash_) sentence_hashes_.push_back(sentence_hash_);
  if (sentence_hashes_.size() >= 2 * kSampledSentences) TrimSentenceHashes();
}

void Corpus::AddUnit(std::string_view unit) {
  const uint64_t hash = HashWord(unit);
  sentence_hash_ = ExtendSentenceHash(sentence_hash_, unit, hash);
  Push(Number(unit, hash));
}

void Corpus::Push(WordId word) {
  tokens_.push_back(word);
  ++counts_[word];
}

WordId Corpus::Number(std::string_view word, uint64_t hash) {
  if (const WordId known = index_.Find(hash); known != WordIndex::kAbsent) return known;
  words_.emplace_back(word);
  excess_bytes_ += std::max(word.size(), kUsualWordBytes) - kUsualWordBytes;
  counts_.push_back(0);
  return index_.Add(hash);
}

void Corpus::Spill(const MakeScratch& make) {
  if (!spilled_) spilled_.emplace(make);
  for (const WordId word : tokens_) spilled_->Put(word);
  spilled_->Flush();
  tokens_ = LargeVector<WordId>();
}

void Corpus::TrimSentenceHashes() {
  std::vector<uint64_t>& hashes = sentence_hashes_;
  std::sort(hashes.begin(), hashes.end());
  hashes.erase(std::unique(hashes.begin(), hashes.end()), hashes.end());
  if (hashes.size() <= kSampledSentences) return;
  hashes.resize(kSampledSentences);
  highest_useful_hash_ = hashes.back();
}

std::vector<uint64_t> Corpus::LowestSentenceHashes(size_t limit) {
  TrimSentenceHashes();
  return {sentence_hashes_.begin(),
          sentence_hashes_.begin() + std::min(limit, sentence_hashes_.size())};
}

}  // namespace ngram
