#include <array>
#include <charconv>

#include "ngram/arpa.h"

namespace ngram {
namespace {

constexpr size_t kPieceBytes = 1 << 20;

class ArpaWriter {
 public:
  ArpaWriter(const Table& table, const Sink& sink) : table_(table), sink_(sink) {}

  void Write() {
    text_ += "\\data\\\n";
    for (int n = 1; n <= table_.order(); ++n) {
      text_ += "ngram " + std::to_string(n) + "=" + std::to_string(table_.size(n)) + "\n";
    }
    for (int n = 1; n <= table_.order(); ++n) {
      text_ += "\n\\" + std::to_string(n) + "-grams:\n";
      cursors_.clear();
      for (int depth = 1; depth <= n; ++depth) cursors_.emplace_back(table_, depth);
      Descend(n, 1, table_.size(1));
    }
    sink_(text_ + "\n\\end\\\n");
  }

 private:
  // Writes the n-grams that end with one of the next `count` `depth`-grams.
  void Descend(int n, int depth, uint64_t count) {
    for (; count > 0; --count) {
      const Ngram ngram = cursors_[depth - 1].Next();
      key_[depth - 1] = ngram.word;
      if (depth < n) {
        Descend(n, depth + 1, ngram.children);
      } else {
        WriteLine(n, ngram);
      }
    }
  }

  void WriteLine(int n, const Ngram& ngram) {
    WriteNumber(ngram.prob);
    for (int i = n - 1; i >= 0; --i) {
      const std::string_view word = table_.words[key_[i]];
      text_ += i == n - 1 ? '\t' : ' ';
      text_ += word == " " ? kSpaceText : word;
    }
    if (n < table_.order()) {
      text_ += '\t';
      WriteNumber(ngram.backoff);
    }
    text_ += '\n';
    if (text_.size() < kPieceBytes) return;
    sink_(text_);
    text_.clear();
  }

  // The shortest digits that read back as the same float.
  void WriteNumber(float value) {
    char digits[32];
    text_.append(digits, std::to_chars(digits, std::end(digits), value == 0 ? 0.0f : value).ptr);
  }

  const Table& table_;
  const Sink& sink_;
  std::vector<Table::Cursor> cursors_;
  std::array<WordId, kMaxOrder> key_{};
  std::string text_;
};

}  // namespace

void WriteArpa(const Table& table, const Sink& sink) { ArpaWriter(table, sink).Write(); }

}  // namespace ngram
