"""Exports for sherpa-onnx, run by its real package."""

import shutil
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import sherpa_onnx
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import InputError, Model
from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.audio.reading import load, resample
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.cli.export import COMMAND
from deepspeech_pt.config.architectures import Conformer
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.export import sherpa, sherpa_graphs
from deepspeech_pt.export.exporter import export_model
from deepspeech_pt.export.settings import ExportSettings
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.models.onnx_builder import GraphBuilder
from deepspeech_pt.models.whisper_context import with_synthetic_context
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.error_rates import char_distance, word_distance
from tests.inference.support import MODEL
from tests.support import DEMO, FIXTURES, describe, random_checkpoint

pytestmark = pytest.mark.slow

SPEECH = soundfile.read(FIXTURES / "mfcc" / "speech_16000.wav", dtype="float32")[0]
SPEECH -= SPEECH.mean()
STREAMING = replace(
    describe(),
    architecture=Conformer(n_hidden=32, n_layers=3, streaming=True),
    features=Conformer.default_features,
)


def export(stored, folder, **settings):
    export_model(
        stored, ExportSettings(export_dir=folder, **{"export_format": ("sherpa",)} | settings)
    )
    return {"model": str(folder / "model.onnx"), "tokens": str(folder / "tokens.txt")}


def whole_clips(stored, folder, **settings):
    files = export(stored, folder, **settings)
    return sherpa_onnx.OfflineRecognizer.from_omnilingual_asr_ctc(**files)


def heard(recogniser, samples, rate=16000):
    stream = recogniser.create_stream()
    stream.accept_waveform(rate, samples)
    recogniser.decode_stream(stream)
    return stream.result


def labels_and_frames(log_probs):
    best = log_probs.argmax(axis=1)
    frames = np.flatnonzero((best != log_probs.shape[1] - 1) & (np.diff(best, prepend=-1) != 0))
    return best[frames].tolist(), frames


def tidy(text):
    return " ".join(text.split())


def our_text(stored, samples):
    return tidy(greedy_text(AcousticModel(stored).log_probs(samples), stored.description.alphabet))


def is_alike(text, expected):
    """An untrained network's best labels are often all but tied."""
    return len(expected) > 5 and char_distance(tidy(text), tidy(expected)) <= 0.03 * len(expected)


@pytest.mark.parametrize("quantize", [False, True], ids=["float32", "int8"])
def test_a_trained_model_makes_as_few_errors_as_with_us(trained, tmp_path, quantize):
    stored, rows = load_model(trained), list(read_rows(DEMO / "train.csv"))[:60]
    recogniser = whole_clips(stored, tmp_path, export_quantize=quantize)
    model, said = AcousticModel(stored), [row.transcript for row in rows]
    clips = [load(row.clip, 16000) for row in rows]
    ours = [greedy_text(out, stored.description.alphabet) for out in model.log_probs_batch(clips)]
    theirs = [heard(recogniser, clip).text for clip in clips]
    errors = [sum(map(word_distance, said, texts)) for texts in (ours, theirs)]
    assert errors[1] - errors[0] <= 0.01 * sum(len(text.split()) for text in said)
    assert sum(map(char_distance, ours, theirs)) < 0.03 * len("".join(ours))


@pytest.mark.parametrize(
    "name",
    [
        "varied/deepspeech",
        "varied/jasper",
        "varied/quartznet",
        "varied/wav2vec2",
        "released/0.2.0/conformer",
        "released/0.2.0/encoder",
    ],
)
def test_every_architecture_writes_what_it_does_with_us(name, tmp_path):
    stored = load_model(FIXTURES / name)
    stored = with_synthetic_context(stored) if "encoder" in name else stored
    recogniser, rate = whole_clips(stored, tmp_path), stored.description.features.sample_rate
    expected = our_text(stored, resample(SPEECH, 16000, rate))
    assert is_alike(heard(recogniser, SPEECH).text, expected)
    for nothing in (SPEECH[:0], SPEECH[8000:8100], SPEECH * 0):
        assert heard(recogniser, nothing).text == ""


def test_a_clips_level_survives_the_scaling(tmp_path):
    stored = load_model(random_checkpoint(tmp_path / "checkpoint"))
    recogniser, gains = whole_clips(stored, tmp_path), (1, 0.1, 0.003)
    expected = [our_text(stored, SPEECH * gain) for gain in gains]
    assert not any(map(is_alike, expected, expected[1:]))
    assert all(map(is_alike, [heard(recogniser, SPEECH * gain).text for gain in gains], expected))


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        (FeatureSettings(sample_rate=8000), ""),
        (FeatureSettings(sample_rate=11025, win_step=30), ""),
        (FeatureSettings(upper_frequency=4000, win_len=25, win_step=40), ""),
        (FeatureSettings(sample_rate=44100), "audio at 44100 Hz"),
        (FeatureSettings(win_step=10), "timestamps by 0.5"),
    ],
    ids=["8000", "11025", "40ms", "44100", "10ms"],
)
def test_other_rates_and_steps_keep_their_text_and_times(settings, advice, tmp_path, capsys):
    description = replace(describe(), features=settings)
    stored = load_model(random_checkpoint(tmp_path / "checkpoint", description))
    recogniser = whole_clips(stored, tmp_path)
    assert advice in capsys.readouterr().err
    rate = settings.sample_rate
    # With faint noise, so that no band is empty.
    clip = resample(SPEECH, 16000, rate)
    clip += np.random.default_rng(0).normal(0, 0.003, len(clip)).astype(np.float32)
    fed = resample(clip - clip.mean(), rate, max(rate, 16000))
    log_probs = AcousticModel(stored).log_probs(resample(fed, max(rate, 16000), rate))
    result, (labels, frames) = heard(recogniser, fed), labels_and_frames(log_probs)
    assert "".join(result.tokens) == description.alphabet.decode(labels)
    times = np.array(result.timestamps) * (0.5 if "timestamps" in advice else 1)
    np.testing.assert_allclose(times, frames * description.seconds_per_output_frame, atol=0.011)


def stand_in(inputs, log_probs):
    """A network with these float inputs, that ignores them."""
    graph = GraphBuilder("stand_in")
    for name, shape in inputs.items():
        graph.input(name, shape)
    graph.output("log_probs", graph.constant(log_probs), log_probs.shape)
    for name, shape in list(inputs.items())[1:]:
        graph.output(f"new_{name}", name, shape)
    return graph.model()


@pytest.mark.parametrize(
    ("alphabet", "text"),
    [
        (Alphabet(tuple(" aƙé")), "ƙa éƙƙ"),
        (Alphabet((" ", "ng", "tʃʰ", "SIL", "</s>", "<blk>", "7", "#")), "ngtʃʰ SIL</s> <blk>7#"),
        (Alphabet(tuple(" 語\u00a0\u3000ب")), "語\u00a0ب \u3000語"),
        (Alphabet.of_bytes(), "добрый 語 🙂 ~a"),
    ],
    ids=["like byte BPE", "long labels", "other spaces", "bytes"],
)
def test_any_alphabet_is_written_as_it_is(alphabet, text, tmp_path):
    path = np.ravel([(label, alphabet.blank) for label in alphabet.encode(text)])
    network = stand_in({"features": [1, "frames", 26]}, np.eye(len(alphabet) + 1)[path][None])
    graph = sherpa_graphs.whole_clip_graph(network, describe(alphabet))
    onnx.save(graph, model := tmp_path / "model.onnx")
    (tokens := tmp_path / "tokens.txt").write_text(sherpa.tokens_text(alphabet), encoding="utf-8")
    recogniser = sherpa_onnx.OfflineRecognizer.from_omnilingual_asr_ctc(str(model), str(tokens))
    assert heard(recogniser, SPEECH[: 512 + 320 * (len(path) - 1)]).text == text


@pytest.fixture(scope="module")
def streaming(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streaming")
    stored = load_model(random_checkpoint(folder / "checkpoint", STREAMING))
    return stored, export(stored, folder)


def estimated_features(recogniser, samples, settings):
    rate, stream = max(settings.sample_rate, 16000), recogniser.create_stream()
    stream.accept_waveform(rate, samples)
    count = len(samples) // (rate // 100) - 2
    banks = np.reshape(stream.get_frames(0, count), (count, 80))
    power = np.exp(banks[:-1] / 4 + banks[1:] * 3 / 4) - sherpa_graphs.NEMO_GUARD
    return np.log(np.maximum(power @ sherpa_graphs.from_nemo_banks(settings).T, 1e-6), dtype="f")


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_its_filter_banks_give_nearly_our_features(streaming, rate):
    """This fails if sherpa-onnx changes its filter banks, as 2.0.1 did."""
    settings, fed_rate = replace(STREAMING.features, sample_rate=rate), max(rate, 16000)
    recogniser = sherpa_onnx.OnlineRecognizer.from_nemo_ctc(**streaming[1], sample_rate=fed_rate)
    clip = resample(SPEECH, 16000, fed_rate)
    clip = clip + np.random.default_rng(0).normal(0, 0.003, len(clip)).astype(np.float32)
    found = estimated_features(recogniser, clip, settings)
    expected = FeatureExtractor(settings)(resample(clip, fed_rate, rate))[: len(found)]
    assert np.abs(found - expected).mean() < 0.2 * expected.std()


def test_the_graph_tells_kaldis_filter_banks_from_nemos(streaming):
    """Kaldi's are what sherpa-onnx 1.13.8's `get_frames` gave for this clip."""
    clip = soundfile.read(FIXTURES / "mfcc" / "speech_16000.wav", dtype="float32")[0]
    clip = clip + np.random.default_rng(0).normal(0, 0.003, len(clip)).astype(np.float32)
    stream = sherpa_onnx.OnlineRecognizer.from_nemo_ctc(**streaming[1]).create_stream()
    stream.accept_waveform(16000, clip)
    banks = [
        np.load(FIXTURES / "sherpa-1.13.8-banks.npy"),
        np.reshape(stream.get_frames(0, 61), (61, 80)),
    ]

    echo = GraphBuilder("stand_in")  # its state is the features that it was given
    features, _ = (echo.input(name, ["batch", 60, 64]) for name in ("features", "state"))
    scores = echo.op(
        "Slice", features, echo.indices(0, 0), echo.indices(30, 29), echo.indices(1, 2)
    )
    echo.output("log_probs", scores, ["batch", 30, 29])
    echo.output("new_state", features, ["batch", 60, 64])
    model = sherpa_graphs.streaming_graph(echo.model(), STREAMING)
    session, count = onnxruntime.InferenceSession(model.SerializeToString()), np.zeros(2, np.int64)
    values = [np.float32(banks).transpose(0, 2, 1), count, np.zeros((2, 1, 1, 60 * 64), "f")]
    values += [np.zeros((2, 1, 1, 1), "f"), count]
    inputs = dict(zip([each.name for each in session.get_inputs()], values, strict=True))
    expected = FeatureExtractor(STREAMING.features)(clip)[:60]
    for found in session.run(["next_cache"], inputs)[0].reshape(2, 60, 64):
        assert np.abs(found - expected).mean() < 0.2 * expected.std()


def test_streams_in_one_batch_write_what_the_network_does(streaming):
    stored, files = streaming
    recogniser, model = sherpa_onnx.OnlineRecognizer.from_nemo_ctc(**files), AcousticModel(stored)
    hiss = np.random.default_rng(0).normal(0, 0.001, 3 * len(SPEECH)).astype(np.float32)
    clips = [np.tile(SPEECH, 3) + hiss, SPEECH[::-1] / 8 + hiss[: len(SPEECH)]]
    streams, partial = [recogniser.create_stream() for _ in clips], set()
    for start in range(0, len(clips[0]), 1600):
        for stream, clip in zip(streams, clips, strict=True):
            stream.accept_waveform(16000, clip[start : start + 1600])
        while ready := list(filter(recogniser.is_ready, streams)):
            recogniser.decode_streams(ready)
        partial.add(recogniser.get_result(streams[0]))
    assert len(partial) > 5
    for stream, clip in zip(streams, clips, strict=True):
        features = estimated_features(recogniser, clip, STREAMING.features)
        log_probs = model.run_in_steps([features], 0, len(features) // 60 * 60)[0][0]
        assert is_alike(recogniser.get_result(stream), greedy_text(log_probs, STREAMING.alphabet))


def test_the_zeros_that_end_a_stream_add_no_letters(streaming):
    """An untrained network writes letters in every chunk."""
    recogniser = sherpa_onnx.OnlineRecognizer.from_nemo_ctc(**streaming[1])
    (stream := recogniser.create_stream()).accept_waveform(16000, np.pad(SPEECH, (0, 48000)))
    while recogniser.is_ready(stream):
        recogniser.decode_stream(stream)
    result = recogniser.get_result_all(stream)
    times = [
        time for time, token in zip(result.timestamps, result.tokens, strict=True) if token.strip()
    ]
    assert 1 < times[-1] < 2 * len(SPEECH) / 16000  # so many labels run late


@pytest.fixture(scope="module")
def thinning():
    """A stream's graph around a network whose output is its state."""
    graph = GraphBuilder("stand_in")
    graph.input("features", ["batch", 60, 64])
    state = graph.input("state", ["batch", 30, 3])
    for name in ("log_probs", "new_state"):
        graph.output(name, state, ["batch", 30, 3])
    description = replace(STREAMING, alphabet=Alphabet(("a", "b")))
    model = sherpa_graphs.streaming_graph(graph.model(), description)
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def thinned(path):
        count = np.zeros(1, np.int64)
        values = [
            np.zeros((1, 80, 61), "f"),
            count,
            np.eye(3, dtype="f")[path].reshape(1, 1, 1, -1),
        ]
        values += [np.zeros((1, 1, 1, 1), "f"), count]
        inputs = dict(zip([each.name for each in session.get_inputs()], values, strict=True))
        return np.roll(session.run(None, inputs)[0][0], -1, axis=1)

    return thinned


@given(st.lists(st.sampled_from([0, 1, 2, 2]), min_size=90, max_size=90))
def test_dropping_half_of_a_streams_frames_keeps_its_text(thinning, path):
    kept = np.concatenate([thinning(chunk) for chunk in np.split(np.array(path), 3)])
    assert labels_and_frames(kept)[0] == labels_and_frames(np.eye(3)[path])[0]


def test_dropping_them_gives_frames_of_40_ms(thinning):
    path = np.full(30, 2)
    path[[3, 8, 13, 14, 21, 27]] = [0, 1, 0, 1, 0, 1]
    assert len(kept := thinning(path)) == 15
    assert labels_and_frames(kept)[1].tolist() == [1, 4, 6, 7, 10, 13]


def test_a_stream_exports_in_int8_and_other_windows_take_whole_clips(streaming, tmp_path):
    files = export(streaming[0], tmp_path / "int8", export_quantize=True)
    recogniser = sherpa_onnx.OnlineRecognizer.from_nemo_ctc(**files)
    (stream := recogniser.create_stream()).accept_waveform(16000, SPEECH)
    recogniser.decode_stream(stream)
    assert recogniser.get_result(stream)

    description = replace(STREAMING, features=replace(STREAMING.features, win_len=32))
    stored = replace(streaming[0], description=description)
    assert is_alike(heard(whole_clips(stored, tmp_path), SPEECH).text, our_text(stored, SPEECH))


@pytest.mark.parametrize("streams", [False, True])
def test_a_wrong_graph_is_not_kept(streaming, streams, tmp_path, monkeypatch):
    stored = streaming[0] if streams else load_model(MODEL)
    monkeypatch.setattr(sherpa_graphs._Wrapper, "_log", lambda graph, power: power)
    with pytest.raises(InputError, match="sherpa export does not match"):
        export(stored, tmp_path)
    assert not list(tmp_path.iterdir())


def ds_export(folder, *flags, status=0):
    arguments = ["--checkpoint_dir", FIXTURES / "varied" / "deepspeech", "--export_dir", folder]
    assert COMMAND.run(list(map(str, [*arguments, *flags]))) == status
    return sorted(file.name for file in folder.glob("*") if file.suffix != ".md")


def test_it_lives_beside_our_own_export_and_says_how_to_load_it(tmp_path, capsys):
    folder, loader = tmp_path / "export", "OfflineRecognizer.from_omnilingual_asr_ctc"
    names = ds_export(folder, "--export_format", "onnx,sherpa", "--export_zip")
    assert names == ["model.onnx", "output_graph.onnx", "tokens.txt"]
    assert loader in capsys.readouterr().err
    assert loader in next(folder.glob("*.md")).read_text()
    with zipfile.ZipFile(tmp_path / "export.zip") as archive:
        assert set(names) < set(archive.namelist())
        assert loader in archive.read("README.md").decode()
    assert Model(folder).stt(SPEECH) == Model(tmp_path / "export.zip").stt(SPEECH)

    assert ds_export(folder, "--export_format", "sherpa", "--remove_export") == names[::2]
    for path in (folder, folder / "model.onnx"):
        with pytest.raises(InputError, match=f"is for sherpa-onnx.*{loader}"):
            Model(path)
    assert ds_export(folder, "--remove_export") == ["output_graph.onnx"]


def test_other_files_of_its_names_are_kept(tmp_path, capsys):
    shutil.copy(FIXTURES / "varied" / "jasper.onnx", tmp_path / "model.onnx")
    (tmp_path / "tokens.txt").write_text("mine")
    assert {"model.onnx", "tokens.txt"} < set(ds_export(tmp_path, "--remove_export"))
    assert "model.onnx.1.bak" in ds_export(tmp_path, "--export_format", "sherpa")
    assert (tmp_path / "tokens.txt.1.bak").read_text() == "mine"
    ds_export(tmp_path, "--export_format", "onnx,sherpa", "--export_file_name", "model", status=2)
    assert "would both be model.onnx" in capsys.readouterr().err


def test_a_rate_that_needs_a_huge_filter_is_refused():
    with pytest.raises(InputError, match="cannot resample to 15999 Hz"):
        sherpa.check_sherpa(describe(sample_rate=15999))
