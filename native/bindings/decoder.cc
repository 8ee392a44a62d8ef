#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "decoder/batch.h"
#include "decoder/beam_search.h"
#include "decoder/prefix_scorer.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace decoder;

namespace {

template <typename T, typename Shape>
using Array = nb::ndarray<const T, Shape, nb::c_contig, nb::device::cpu>;
using Bytes = Array<uint8_t, nb::ndim<1>>;
using Matrix = Array<float, nb::ndim<2>>;
using AcceptorArrays =
    std::tuple<int64_t, Array<uint32_t, nb::shape<-1, 5>>, Array<int32_t, nb::shape<-1, 4>>>;
using PhraseList = std::vector<std::pair<std::vector<Label>, double>>;

Frames View(const Matrix& matrix) { return {matrix.data(), matrix.shape(0), matrix.shape(1)}; }

nb::bytes Packed(const std::vector<Mark>& marks) {
  return nb::bytes(reinterpret_cast<const char*>(marks.data()), marks.size() * sizeof(Mark));
}

nb::list Listed(const std::vector<Ending>& endings) {
  nb::list list;
  for (const Ending& each : endings) list.append(nb::make_tuple(Packed(each.marks), each.score));
  return list;
}

template <typename Work>
auto WithoutGil(Work work) {
  nb::gil_scoped_release released;
  return work();
}

void MakeLabels(Labels* self, const std::vector<nb::bytes>& bytes, std::optional<Label> space) {
  Labels labels{{}, space.value_or(kNoLabel)};
  for (const nb::bytes& each : bytes) {
    if (each.size() == 0) throw std::invalid_argument("The alphabet has an empty label.");
    labels.bytes.emplace_back(each.c_str(), each.size());
  }
  new (self) Labels(std::move(labels));
}

// Its words are the labels' bytes in hexadecimal, so that none is a space or a marker.
LetterModel OpenLetterModel(const Bytes& bytes, const Labels& labels) {
  const ngram::Model model(bytes.data(), bytes.size(), ngram::kMaxStoredOrder);
  std::vector<ngram::WordId> ids;
  for (const std::string& label : labels.bytes) {
    std::string word;
    for (const char byte : label) {
      for (const int shift : {4, 0})
        word += "0123456789abcdef"[static_cast<uint8_t>(byte) >> shift & 15];
    }
    ids.push_back(model.Index(word));
  }
  return {model, std::move(ids)};
}

void MakeLanguage(Language* self, const Bytes& model_bytes,
                  const std::optional<AcceptorArrays>& acceptor, const Labels& labels,
                  bool by_character, bool is_closed,
                  const std::optional<std::pair<Bytes, Bytes>>& character_lm,
                  const std::vector<Variants>& variants) {
  nb::gil_scoped_release released;
  Language language{{{model_bytes.data(), model_bytes.size()}, variants},
                    std::nullopt,
                    by_character,
                    false,
                    std::nullopt};
  if (acceptor) {
    const auto& [start, states, arcs] = *acceptor;
    language.lexicon.emplace(
        ngram::Acceptor(reinterpret_cast<const ngram::AcceptorState*>(states.data()),
                        states.shape(0), reinterpret_cast<const ngram::AcceptorArc*>(arcs.data()),
                        arcs.shape(0), start),
        labels, language.model);
    language.is_closed = is_closed;
    if (character_lm && !is_closed && !by_character && labels.space != kNoLabel) {
      language.character_lm = CharacterLm{OpenLetterModel(character_lm->first, labels),
                                          OpenLetterModel(character_lm->second, labels)};
    }
  }
  new (self) Language(std::move(language));
}

void MakeTextModel(TextModel* self, const Labels& labels, const Language* language, double alpha,
                   double beta, double unknown_word_penalty, const PhraseList& phrase_list,
                   double letter_bonus, double letter_prior) {
  std::vector<HotPhrase> phrases;
  for (const auto& [spelling, boost] : phrase_list) phrases.push_back({spelling, boost});
  new (self) TextModel(labels, language,
                       {alpha, beta, unknown_word_penalty, letter_bonus, letter_prior}, phrases);
}

void MakeSearch(BeamSearch* self, const TextModel& model, size_t beam_width, double margin,
                double cutoff_prob, size_t cutoff_top_n) {
  new (self) BeamSearch(model, {beam_width, margin, cutoff_prob, cutoff_top_n});
}

nb::list SearchMatrices(const BeamSearch& fresh, const std::vector<Matrix>& matrices, size_t count,
                        size_t threads) {
  std::vector<Frames> batch;
  for (const Matrix& matrix : matrices) batch.push_back(View(matrix));
  nb::list results;
  for (const auto& endings :
       WithoutGil([&] { return SearchBatch(fresh, batch, count, threads); })) {
    results.append(Listed(endings));
  }
  return results;
}

}  // namespace

NB_MODULE(decoder, module) {
  nb::set_leak_warnings(false);  // a thread that outlives an error may still hold an object
  // nanobind shares translators among modules, so a class of our own would replace ngram's.
  nb::object format_error = nb::module_::import_("deepspeech_pt._native.ngram").attr("FormatError");
  module.attr("FormatError") = format_error;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const ngram::FormatError& error) {
          PyErr_Format(static_cast<PyObject*>(type), "%s", error.what());  // tolerates bad UTF-8
        }
      },
      format_error.ptr());

  nb::class_<Labels>(module, "Labels").def("__init__", MakeLabels, "bytes"_a, "space"_a.none());

  nb::class_<Language>(module, "Language")
      .def("__init__", MakeLanguage, "model_bytes"_a.noconvert(), "acceptor"_a.none(), "labels"_a,
           "by_character"_a, "is_closed"_a, "character_lm"_a.noconvert() = nb::none(),
           "variants"_a = nb::list(), nb::keep_alive<1, 2>());

  nb::class_<TextModel>(module, "TextModel")
      .def("__init__", MakeTextModel, "labels"_a, "language"_a.none(), "alpha"_a, "beta"_a,
           "unknown_word_penalty"_a, "phrases"_a, "letter_bonus"_a = 0, "letter_prior"_a = 0,
           nb::keep_alive<1, 3>());

  nb::class_<BeamSearch>(module, "BeamSearch")
      .def("__init__", MakeSearch, "model"_a, "beam_width"_a, "margin"_a, "cutoff_prob"_a,
           "cutoff_top_n"_a, nb::keep_alive<1, 2>())
      .def(
          "copy", [](const BeamSearch& self) { return self; }, nb::keep_alive<0, 1>())
      .def("feed", [](BeamSearch& self,
                      const Matrix& frames) { WithoutGil([&] { self.Feed(View(frames)); }); })
      .def("best",
           [](BeamSearch& self, size_t count) {
             return Listed(WithoutGil([&] { return self.Best(count); }));
           })
      .def("take_settled", [](BeamSearch& self) { return Packed(self.TakeSettled()); })
      .def_prop_ro("work", &BeamSearch::work)
      .def_prop_ro("held", &BeamSearch::held);

  nb::class_<PrefixScorer>(module, "PrefixScorer")
      .def(
          "__init__",
          [](PrefixScorer* self, const TextModel& model, const Matrix& frames) {
            new (self) PrefixScorer(model, View(frames));
          },
          nb::keep_alive<1, 2>())
      .def("score", [](PrefixScorer& self, const std::vector<Label>& labels, bool is_whole) {
        const PrefixScore found = self.Score(labels, is_whole);
        return std::tuple(found.ctc, found.text, found.frame);
      });

  module.def("search_batch", SearchMatrices);
  module.def("check", [](const Matrix& frames) { Check(View(frames)); });
}
