#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "ngram/acceptor.h"
#include "ngram/arpa.h"
#include "ngram/corpus.h"
#include "ngram/kneser_ney.h"
#include "ngram/mixture.h"
#include "ngram/model.h"
#include "ngram/trie_writer.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace ngram;

namespace {

template <typename T, int64_t... Shape>
using Input = nb::ndarray<const T, nb::shape<Shape...>, nb::c_contig, nb::device::cpu>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

// Hands a vector to NumPy without a copy. An item that is a struct becomes a row of scalars.
template <typename Scalar, typename Item>
nb::object ToArray(std::vector<Item> items) {
  constexpr size_t kColumns = sizeof(Item) / sizeof(Scalar);
  auto* owned = new std::vector<Item>(std::move(items));
  nb::capsule owner(owned, [](void* p) noexcept { delete static_cast<std::vector<Item>*>(p); });
  const size_t shape[] = {owned->size(), kColumns};
  return nb::cast(
      nb::ndarray<nb::numpy, Scalar>(owned->data(), kColumns > 1 ? 2 : 1, shape, owner));
}

std::string_view View(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

Sink ToSink(const nb::callable& write) {
  return [&write](std::string_view piece) { write(nb::bytes(piece.data(), piece.size())); };
}

// A binary file of Python's, which it closes. Each access lets signal handlers run.
class PythonFile : public ScratchFile {
 public:
  explicit PythonFile(nb::object file) : file_(std::move(file)) {}

  ~PythonFile() override {
    nb::gil_scoped_acquire locked;
    nb::error_scope pending;
    try {
      file_.attr("close")();
    } catch (const nb::python_error&) {  // what it could not flush is no longer wanted
    }
    file_.reset();
  }

  void Append(const char* data, size_t size) override {
    nb::gil_scoped_acquire locked;
    Seek(size_);
    file_.attr("write")(nb::bytes(data, size));
    size_ += size;
  }

  void Read(uint64_t offset, char* data, size_t size) override {
    nb::gil_scoped_acquire locked;
    Seek(offset);
    const auto piece = nb::cast<nb::bytes>(file_.attr("read")(size));
    if (piece.size() != size) throw std::runtime_error("a temporary file has shrunk");
    std::memcpy(data, piece.c_str(), size);
  }

 private:
  void Seek(uint64_t offset) {
    if (PyErr_CheckSignals()) throw nb::python_error();
    file_.attr("seek")(offset);
  }

  nb::object file_;
  uint64_t size_ = 0;
};

MakeScratch ToScratch(const nb::callable& make_file) {
  return [&make_file] {
    nb::gil_scoped_acquire locked;
    return std::make_unique<PythonFile>(make_file());
  };
}

// Words from a foreign file need not be UTF-8.
nb::str Lenient(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), text.size(), "replace");
  if (!decoded) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::list LenientList(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(Lenient(text));
  return list;
}

std::vector<std::pair<float, int>> ScoreSentence(const Model& model,
                                                 std::vector<std::string> words) {
  words.emplace_back(kEndText);
  std::vector<std::pair<float, int>> scores;
  State state = model.BeginSentence(), next;
  for (const std::string& word : words) {
    int matched;
    const float score = model.Score(state, model.Index(word), &next, &matched);
    scores.emplace_back(score, matched);
    state = next;
  }
  return scores;
}

// The word ids of every n-gram of one order, end to end.
nb::object Ngrams(const Model& model, size_t order) {
  const std::vector<Level> levels = model.Levels();
  std::vector<WordId> ids(levels[0].size());
  std::iota(ids.begin(), ids.end(), 0);
  for (size_t n = 1; n < order; ++n) {
    const Level &shorter = levels[n - 1], &level = levels.at(n);
    std::vector<WordId> longer;
    for (size_t parent = 0; parent < shorter.size(); ++parent) {
      for (uint32_t i = shorter.first_child[parent]; i < shorter.first_child[parent + 1]; ++i) {
        longer.push_back(level.words[i]);
        longer.insert(longer.end(), &ids[parent * n], &ids[parent * n] + n);
      }
    }
    ids = std::move(longer);
  }
  return ToArray<WordId>(std::move(ids));
}

nb::list SpellWords(const Acceptor& acceptor, const std::vector<nb::bytes>& labels,
                    uint64_t wanted) {
  nb::list words;
  std::string word;
  acceptor.ForEachWord(wanted, [&](const Spelling& spelling) {
    word.clear();
    for (const int32_t label : spelling) word += View(labels.at(label - 1));
    words.append(Lenient(word));
  });
  return words;
}

nb::tuple BuildAcceptorArrays(Input<int32_t, -1> indices, const std::vector<size_t>& lengths) {
  std::vector<Spelling> spellings;
  size_t begin = 0;
  for (const size_t length : lengths) {
    if (length > indices.size() - begin) throw std::invalid_argument("there are too few indices");
    spellings.emplace_back(indices.data() + begin, indices.data() + begin + length);
    for (int32_t& index : spellings.back()) ++index;
    begin += length;
  }
  AcceptorArrays arrays = BuildAcceptor(std::move(spellings));
  return nb::make_tuple(arrays.start, ToArray<uint32_t>(std::move(arrays.states)),
                        ToArray<int32_t>(std::move(arrays.arcs)));
}

Table ReadArpa(const nb::iterable& pieces, uint64_t memory, const nb::callable& make_file) {
  ArpaReader reader(memory, ToScratch(make_file));
  for (const nb::handle piece : pieces) reader.Feed(View(nb::cast<nb::bytes>(piece)));
  nb::gil_scoped_release unlocked;
  return reader.Finish();
}

void BindErrors(nb::module_& module) {
  static const nb::handle type =
      PyErr_NewException("deepspeech_pt._native.ngram.FormatError", PyExc_ValueError, nullptr);
  module.attr("FormatError") = type;
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const FormatError& error) {
      PyErr_SetObject(type.ptr(), Lenient(error.what()).ptr());
    }
  });
}

void BindReading(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def(
          "__init__",
          [](Model* self, Input<uint8_t, -1> data, int max_order) {
            new (self) Model(data.data(), data.size(), max_order);
          },
          "data"_a.noconvert(), "max_order"_a = kMaxOrder, nb::keep_alive<1, 2>())
      .def_prop_ro("order", &Model::order)
      .def_prop_ro("size", &Model::size)
      .def_prop_ro("word_count", &Model::word_count)
      .def_prop_ro("counts",
                   [](const Model& self) {
                     const auto& counts = self.header().counts;
                     return std::vector(counts.begin(), counts.begin() + self.order());
                   })
      .def_prop_ro("is_trie", [](const Model& self) { return self.header().is_trie(); })
      .def_prop_ro("is_compressed", [](const Model& self) { return self.header().is_compressed(); })
      .def_prop_ro("quantise_bits", [](const Model& self) { return self.header().prob_bits; })
      .def_prop_ro("has_words", [](const Model& self) { return self.header().has_words; })
      .def("index", &Model::Index, "word"_a)
      .def("score_sentence", &ScoreSentence, "words"_a)
      .def("ngrams", &Ngrams, "order"_a)
      .def("verify", &Model::Verify, Unlocked());

  nb::class_<Acceptor>(module, "Acceptor")
      .def(
          "__init__",
          [](Acceptor* self, int64_t start, Input<uint32_t, -1, 5> states,
             Input<int32_t, -1, 4> arcs) {
            new (self)
                Acceptor(reinterpret_cast<const AcceptorState*>(states.data()), states.shape(0),
                         reinterpret_cast<const AcceptorArc*>(arcs.data()), arcs.shape(0), start);
          },
          "start"_a, "states"_a.noconvert(), "arcs"_a.noconvert(), nb::keep_alive<1, 3>(),
          nb::keep_alive<1, 4>())
      .def("count_words", &Acceptor::CountWords)
      .def("spell_words", &SpellWords, "labels"_a, "wanted"_a)
      .def(
          "accepts",
          [](const Acceptor& self, const std::vector<int32_t>& indices) {
            int32_t state = self.start();
            for (const int32_t index : indices) {
              if ((state = self.Next(state, index + 1)) == kNoState) return false;
            }
            return self.IsFinal(state);
          },
          "indices"_a);
}

void BindEstimation(nb::module_& module) {
  nb::enum_<Units>(module, "Units")
      .value("WORDS", Units::kWords)
      .value("CHARACTERS", Units::kCharacters)
      .value("CHARACTERS_AND_SPACES", Units::kCharactersAndSpaces);

  nb::class_<Corpus>(module, "Corpus")
      .def(nb::init<Units>(), "units"_a)
      .def("add", &Corpus::Add, "text"_a, Unlocked())
      .def(
          "spill",
          [](Corpus& self, const nb::callable& make_file) { self.Spill(ToScratch(make_file)); },
          "make_file"_a)
      .def_prop_ro("token_count", [](const Corpus& self) { return self.tokens().size(); })
      .def_prop_ro("word_count", [](const Corpus& self) { return self.words().size(); })
      .def_prop_ro("overlong_words", &Corpus::overlong_words)
      .def_prop_ro("excess_bytes", &Corpus::excess_bytes)
      .def("words", [](const Corpus& self) { return LenientList(self.words()); })
      .def("counts", [](const Corpus& self) { return ToArray<int64_t>(self.counts()); })
      .def(
          "lowest_sentence_hashes",
          [](Corpus& self, size_t limit) {
            return ToArray<uint64_t>(self.LowestSentenceHashes(limit));
          },
          "limit"_a);

  nb::class_<KneserNey>(module, "KneserNey")
      .def(nb::init<const Corpus&, std::vector<uint64_t>, const std::vector<WordId>&, uint64_t,
                    uint64_t>(),
           "corpus"_a, "thresholds"_a, "vocabulary"_a, "private_sentences"_a = 0,
           "padded_size"_a = 0, nb::keep_alive<1, 2>(), Unlocked())
      .def_prop_ro("fallback_orders", &KneserNey::fallback_orders)
      .def_prop_ro("peak_bytes", &KneserNey::PeakBytes)
      .def("estimate", &KneserNey::Estimate, Unlocked());

  module.def(
      "estimate_on_disk",
      [](const Corpus& corpus, std::vector<uint64_t> thresholds,
         const std::vector<WordId>& vocabulary, uint64_t memory, const nb::callable& make_file,
         uint64_t padded_size) {
        nb::gil_scoped_release unlocked;
        Smoothing smoothing(corpus, std::move(thresholds), vocabulary, padded_size);
        Table table = EstimateOnDisk(corpus, smoothing, memory, ToScratch(make_file));
        return std::pair(std::move(table), smoothing.fallback_orders);
      },
      "corpus"_a, "thresholds"_a, "vocabulary"_a, "memory"_a, "make_file"_a, "padded_size"_a = 0);

  nb::class_<Table>(module, "Table")
      .def_prop_ro("order", &Table::order)
      .def_prop_ro("counts",
                   [](const Table& self) {
                     std::vector<uint64_t> counts;
                     for (int n = 1; n <= self.order(); ++n) counts.push_back(self.size(n));
                     return counts;
                   })
      .def("words", [](const Table& self) { return LenientList(self.words); })
      .def(
          "write_arpa",
          [](const Table& self, const nb::callable& write) { WriteArpa(self, ToSink(write)); },
          "write"_a)
      .def(
          "write_trie",
          [](const Table& self, int quantise_bits, int pointer_bits, const nb::callable& write) {
            WriteTrie(self, quantise_bits, pointer_bits, ToSink(write));
          },
          "quantise_bits"_a, "pointer_bits"_a, "write"_a)
      .def(
          "to_trie",
          [](const Table& self, int quantise_bits, int pointer_bits) {
            std::vector<uint8_t> data;
            {
              nb::gil_scoped_release unlocked;
              data = WriteTrie(self, quantise_bits, pointer_bits);
            }
            return ToArray<uint8_t>(std::move(data));
          },
          "quantise_bits"_a, "pointer_bits"_a);
}

}  // namespace

NB_MODULE(ngram, module) {
  nb::set_leak_warnings(false);  // a thread that outlives an error may still hold an object
  BindErrors(module);
  BindReading(module);
  BindEstimation(module);
  module.attr("BYTES_PER_TOKEN") = KneserNey::kBytesPerToken;
  module.attr("LONGEST_WORD") = kLongestWord;
  module.def("build_acceptor", &BuildAcceptorArrays, "indices"_a, "lengths"_a);
  module.attr("MAX_STORED_ORDER") = kMaxStoredOrder;
  module.def("mix", &Mix, "tables"_a, "weights"_a, Unlocked());
  module.def("unigram_table", &UnigramTable, "words"_a, "probs"_a);
  module.def("hash_sentence", &HashSentence, "units"_a);
  module.def("read_arpa", &ReadArpa, "pieces"_a, "memory"_a, "make_file"_a);
}
