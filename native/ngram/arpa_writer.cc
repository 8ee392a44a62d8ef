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
      text_ +=
          "ngram " + std::to_string(n) + "=" + std::to_string(table_.levels[n - 1].size()) + "\n";
    }
    for (int n = 1; n <= table_.order(); ++n) {
      text_ += "\n\\" + std::to_string(n) + "-grams:\n";
      Descend(n, 1, 0, table_.levels[0].size());
    }
    sink_(text_ + "\n\\end\\\n");
  }

 private:
  // Writes the n-grams that end with one of these `depth`-grams.
  void Descend(int n, int depth, size_t begin, size_t end) {
    const Level& level = table_.levels[depth - 1];
    for (size_t i = begin; i < end; ++i) {
      key_[depth - 1] = level.words[i];
      if (depth < n) {
        Descend(n, depth + 1, level.first_child[i], level.first_child[i + 1]);
      } else {
        WriteLine(n, level, i);
      }
    }
  }

  void WriteLine(int n, const Level& level, size_t index) {
    WriteNumber(level.probs[index]);
    for (int i = n - 1; i >= 0; --i) {
      const std::string_view word = table_.words[key_[i]];
      text_ += i == n - 1 ? '\t' : ' ';
      text_ += word == " " ? kSpaceText : word;
    }
    if (n < table_.order()) {
      text_ += '\t';
      WriteNumber(level.backoffs[index]);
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
  Entry::Key key_{};
  std::string text_;
};

}  // namespace

void WriteArpa(const Table& table, const Sink& sink) { ArpaWriter(table, sink).Write(); }

}  // namespace ngram
