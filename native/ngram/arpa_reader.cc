#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "ngram/arpa.h"

namespace ngram {
namespace {

constexpr size_t kMaxLineBytes = 1 << 24;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

bool IsBlank(char c) { return c == ' ' || c == '\t' || c == '\r'; }

bool Consume(std::string_view& text, std::string_view prefix) {
  if (text.substr(0, prefix.size()) != prefix) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view Trimmed(std::string_view text) {
  while (!text.empty() && IsBlank(text.front())) text.remove_prefix(1);
  while (!text.empty() && IsBlank(text.back())) text.remove_suffix(1);
  return text;
}

std::string_view TakeField(std::string_view& line) {
  line = Trimmed(line);
  const size_t size = std::find_if(line.begin(), line.end(), IsBlank) - line.begin();
  const std::string_view field = line.substr(0, size);
  line.remove_prefix(size);
  return field;
}

template <typename T>
std::optional<T> ParseWhole(std::string_view text) {
  T value{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  return result.ec == std::errc() && result.ptr == end ? std::optional(value) : std::nullopt;
}

// strtod follows the locale, and not every standard library has from_chars for floats.
std::optional<double> ParseDecimal(std::string_view text) {
  const double sign = Consume(text, "-") ? -1 : (Consume(text, "+"), 1);
  if (text == "inf" || text == "Inf" || text == "Infinity") return sign * HUGE_VAL;
  double digits = 0, scale = 1;
  bool has_digit = false, after_point = false;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text[0] == '.' && !after_point) {
      after_point = true;
    } else if (text[0] >= '0' && text[0] <= '9') {
      has_digit = true;
      digits = digits * 10 + (text[0] - '0');
      if (after_point) scale *= 10;
    } else {
      break;
    }
  }
  if (!has_digit) return std::nullopt;
  if (text.empty()) return sign * digits / scale;
  if (!Consume(text, "e") && !Consume(text, "E")) return std::nullopt;
  Consume(text, "+");
  const std::optional<int> exponent = ParseWhole<int>(text);
  if (!exponent) return std::nullopt;
  return sign * digits / (scale * std::pow(10.0, -static_cast<double>(*exponent)));
}

std::string_view Canonical(std::string_view word) {
  if (word == "<UNK>") return kUnknownText;
  return word == kSpaceText ? " " : word;
}

std::string Quoted(std::string_view text) { return "'" + std::string(text.substr(0, 40)) + "'"; }

}  // namespace

void ArpaReader::Feed(std::string_view text) {
  for (size_t end; (end = text.find('\n')) != text.npos; text.remove_prefix(end + 1)) {
    if (unfinished_line_.empty()) {
      ReadLine(text.substr(0, end));
    } else {
      ReadLine(unfinished_line_.append(text.substr(0, end)));
      unfinished_line_.clear();
    }
  }
  unfinished_line_ += text;
  if (unfinished_line_.size() > kMaxLineBytes) Fail("the next line never ends");
}

Table ArpaReader::Finish() {
  if (part_ != Part::kEnded && Trimmed(unfinished_line_) == "\\end\\") Feed("\n");
  if (part_ == Part::kPreamble) throw FormatError("it has no \\data\\ line");
  if (part_ != Part::kEnded) Fail("it is cut off before \\end\\");
  if (linker_.order() == 1) linker_.BeginOrder();
  part_ = Part::kPreamble;
  return linker_.Finish(std::move(words_));
}

void ArpaReader::ReadLine(std::string_view line) {
  if (++line_number_ == 1) Consume(line, kByteOrderMark);
  line = Trimmed(line);
  if (line.empty()) return;
  if (part_ == Part::kPreamble) {
    if (line == "\\data\\") part_ = Part::kCounts;
  } else if (part_ == Part::kEnded) {
    Fail("there is text after \\end\\");
  } else if (line[0] == '\\') {
    ReadHeading(line);
  } else if (part_ == Part::kCounts) {
    ReadCount(line);
  } else {
    ReadNgram(line);
  }
}

void ArpaReader::ReadCount(std::string_view line) {
  const size_t n = declared_counts_.size() + 1;
  const size_t equals = Consume(line, "ngram") ? line.find('=') : line.npos;
  std::optional<uint64_t> count;
  if (equals != line.npos && ParseWhole<size_t>(Trimmed(line.substr(0, equals))) == n) {
    count = ParseWhole<uint64_t>(Trimmed(line.substr(equals + 1)));
  }
  if (!count) Fail("expected 'ngram " + std::to_string(n) + "=COUNT'");
  if (n > kMaxOrder) Fail("the order is above 6");
  declared_counts_.push_back(*count);
}

void ArpaReader::ReadHeading(std::string_view line) {
  const size_t done = linker_.order();
  if (declared_counts_.empty()) Fail("expected 'ngram 1=COUNT'");
  if (done > 0 && lines_in_section_ != declared_counts_[done - 1]) {
    Fail("there are " + std::to_string(lines_in_section_) + " " + std::to_string(done) +
         "-grams, but the header says " + std::to_string(declared_counts_[done - 1]));
  }
  if (done == 1) NumberWords();
  const bool is_last = done == declared_counts_.size();
  const std::string expected = is_last ? "\\end\\" : "\\" + std::to_string(done + 1) + "-grams:";
  if (line != expected) Fail("expected " + expected);
  part_ = is_last ? Part::kEnded : Part::kNgrams;
  if (!is_last) linker_.BeginOrder();
  lines_in_section_ = 0;
}

void ArpaReader::ReadNgram(std::string_view line) {
  const size_t n = linker_.order();
  ++lines_in_section_;
  float prob = ReadNumber(TakeField(line)), backoff = kNeverContext;
  // Some toolkits round a certainty to just above zero.
  if (prob > 1e-3f) Fail("a log probability is positive");
  prob = std::min(prob, 0.0f);

  std::array<std::string_view, kMaxOrder> words;
  for (size_t i = 0; i < n; ++i) words[i] = Canonical(TakeField(line));
  if (words[n - 1].empty()) Fail("expected " + std::to_string(n) + " words");
  if (!line.empty()) {
    if (const float given = ReadNumber(Trimmed(line)); given != 0) backoff = given;
  }
  if (n == 1) return AddUnigram(words[0], prob, backoff);

  SortKey key;
  for (size_t i = 0; i < n; ++i) {
    const WordId number = index_.Find(HashWord(words[i]));
    if (number == WordIndex::kAbsent) Fail(Quoted(words[i]) + " is not among the 1-grams");
    key.Set(static_cast<int>(n - 1 - i), ids_[number]);
  }
  linker_.Add(key, prob, backoff);
}

void ArpaReader::AddUnigram(std::string_view word, float prob, float backoff) {
  const uint64_t hash = HashWord(word);
  if (index_.Find(hash) != WordIndex::kAbsent) {
    // A much-copied tutorial adds a second </s>. KenLM takes the first.
    if (word == kEndText) return;
    Fail(Quoted(word) + " is listed twice");
  }
  index_.Add(hash);
  words_.emplace_back(word);
  unigrams_.emplace_back(prob, backoff);
}

// Gives the words, which `index_` numbers as they came, the ids of a Table.
void ArpaReader::NumberWords() {
  for (const std::string_view marker : {kBeginText, kEndText}) {
    if (index_.Find(HashWord(marker)) == WordIndex::kAbsent)
      Fail("the 1-grams lack " + Quoted(marker));
  }
  if (index_.Find(HashWord(kUnknownText)) == WordIndex::kAbsent) {
    AddUnigram(kUnknownText, kImpossible, kNeverContext);
  }
  ids_.resize(words_.size());
  std::vector<std::string> sorted;
  for (const size_t place : OrderOfIds(words_)) {
    SortKey key;
    key.Set(0, ids_[place] = static_cast<WordId>(sorted.size()));
    linker_.Add(key, unigrams_[place].first, unigrams_[place].second);
    sorted.push_back(std::move(words_[place]));
  }
  words_ = std::move(sorted);
}

float ArpaReader::ReadNumber(std::string_view field) const {
  const std::optional<double> value = ParseDecimal(field);
  if (!value || !(*value < -kImpossible)) Fail("expected a log probability, not " + Quoted(field));
  return static_cast<float>(std::max<double>(*value, kImpossible));
}

void ArpaReader::Fail(const std::string& reason) const {
  throw FormatError("line " + std::to_string(line_number_) + ": " + reason);
}

}  // namespace ngram
