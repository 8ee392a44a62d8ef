import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

import deepspeech_pt
from deepspeech_pt import Decoder, InputError, Model
from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.text.alphabet import Alphabet
from tests.inference.support import MODEL, RATE, RECORDING, SPEECH, TEXT, joined
from tests.support import FIXTURES, KENLM, describe, random_checkpoint

FLOATS = SPEECH / 32768


def test_the_text_is_that_of_tensorflows_output(model):
    expected = np.log(np.load(FIXTURES / "coqui" / "probabilities.npy"))
    assert model.stt(SPEECH) == Decoder(model.alphabet).decode(expected)[0].text == TEXT


@pytest.mark.parametrize(
    "audio",
    [
        RECORDING,
        str(RECORDING),
        SPEECH.tolist(),
        SPEECH.tobytes(),
        bytearray(SPEECH.tobytes()),
        memoryview(SPEECH),
        memoryview(SPEECH.tobytes()),
        SPEECH.astype(">i2"),
        np.repeat(SPEECH, 2)[::2],
        FLOATS,
        FLOATS.astype(np.float32)[None],
        np.stack([FLOATS * 1.5, FLOATS * 0.5], axis=1),
        np.stack([SPEECH, SPEECH]),
        RECORDING.read_bytes(),
        io.BytesIO(RECORDING.read_bytes()),
        {"array": FLOATS, "sampling_rate": RATE, "path": "gone.wav"},
        {"bytes": RECORDING.read_bytes(), "path": "gone.wav"},
        {"bytes": None, "path": str(RECORDING)},
    ],
    ids=lambda audio: type(audio).__name__,
)
def test_every_form_of_audio_gives_the_same_output(model, audio):
    np.testing.assert_allclose(model.log_probs(audio), model.log_probs(SPEECH), atol=1e-3)


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (SPEECH.astype(np.float32), "Divide them by 32768"),
        (SPEECH.astype(np.int32), "int32, whose full scale is unknown"),
        (SPEECH.astype(np.int64) << 16, "full scale is unknown"),
        (np.array([0, np.nan]), "NaN"),
        (np.zeros((100, 100), np.int16), "shape"),
        (b"\0\0\0", "whole number of 16-bit samples"),
        (RECORDING.read_bytes()[:20000], "cut off"),
        (io.BytesIO(b"words" * 100), "The audio: "),
        ({"array": FLOATS}, "no 'sampling_rate'"),
        ({"text": "yes"}, "no 'array', 'bytes' or 'path'"),
        ("missing.wav", "missing.wav: there is no such file"),
        (None, "Give samples as int16"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_audio_that_would_be_misread_is_refused(model, audio, message):
    with pytest.raises(InputError, match=message):
        model.stt(audio)


def test_an_mp3_without_a_tag_is_told_from_samples_that_start_like_one(model, tmp_path):
    soundfile.write(file := tmp_path / "a.mp3", SPEECH, RATE)
    np.testing.assert_array_equal(model.log_probs(file.read_bytes()), model.log_probs(file))
    with file.open("rb") as opened:
        np.testing.assert_array_equal(model.log_probs(opened), model.log_probs(file))
    alike = file.read_bytes()[:4] + SPEECH.tobytes()
    expected = model.log_probs(np.frombuffer(alike, "<i2"))
    np.testing.assert_array_equal(model.log_probs(alike), expected)


def test_another_rate_is_resampled_as_in_training(model):
    file = FIXTURES / "mfcc" / "speech_48000.wav"
    samples, rate = soundfile.read(file, dtype="int16")
    expected = model.log_probs(load(Clip(file), RATE))
    np.testing.assert_array_equal(model.log_probs(samples, sample_rate=rate), expected)
    np.testing.assert_array_equal(model.log_probs(file), expected)
    with pytest.raises(InputError, match="must be in hertz"):
        model.stt(samples, sample_rate=48)


@pytest.mark.parametrize(
    "samples", [[], [900], [0] * RATE, [1, 0, -1] * RATE, [70] * RATE], ids=lambda s: str(len(s))
)
def test_silence_gives_empty_text(model, samples):
    audio = np.array(samples, np.int16)
    best = model.sttWithMetadata(audio, 3).transcripts[0]
    assert (best.text, best.tokens, best.words) == ("", [], [])
    stream = model.createStream()
    stream.feedAudioContent(audio)
    assert stream.intermediateDecodeFlushBuffers() == stream.finishStream() == ""
    assert list(model.sttSegments(audio)) == []


def test_metadata_spells_the_text_with_times_and_confidences(model):
    candidates = model.sttWithMetadata(SPEECH, 3).transcripts
    assert len({candidate.text for candidate in candidates}) == 3
    assert candidates[0].confidence >= candidates[1].confidence >= candidates[2].confidence
    best = candidates[0]
    assert "".join(token.text for token in best.tokens) == TEXT
    assert [word.text for word in best.words] == TEXT.split()
    log_probs = model.log_probs(SPEECH)
    for token in best.tokens:
        assert token.start_time == pytest.approx(0.02 * token.timestep)
        assert log_probs[token.timestep, model.alphabet.encode(token.text)[0]] > np.log(0.02)
    edges = [time for word in best.words for time in (word.start_time, word.end_time)]
    assert edges == sorted(edges)
    assert edges[-1] <= len(SPEECH) / RATE
    assert all(0 < word.confidence <= 1 for word in best.words)


def test_a_batch_equals_its_clips_alone(model):
    clips = [SPEECH[: 400 * number] for number in range(70)] + [RECORDING]
    assert model.sttBatch(iter(clips)) == [model.stt(clip) for clip in clips]
    assert model.sttBatch([]) == []
    with pytest.raises(InputError, match="list of clips"):
        model.sttBatch(str(RECORDING))


def test_segments_carry_the_recordings_times(model):
    recording, spans = joined([SPEECH] * 3, [0.7, 2, 0.9], RATE)
    segments = list(model.sttSegments(recording))
    assert [segment.text.split()[0] for segment in segments] == ["please"] * 3
    for segment, (start, end) in zip(segments, spans, strict=True):
        assert start <= segment.words[0].start_time < segment.words[-1].end_time <= end


def test_the_beam_width_comes_from_the_file(model):
    assert (model.beamWidth(), Model(MODEL).beamWidth()) == (32, 64)
    assert model.setBeamWidth(1) == 0
    assert (model.beamWidth(), len(model.sttWithMetadata(SPEECH, 5).transcripts)) == (1, 1)


def test_a_scorer_and_its_weights_change_the_text(model, scorer):
    assert model.setScorerAlphaBeta(1, 1) == model.disableExternalScorer() != 0
    plain = model.sttWithMetadata(SPEECH).transcripts[0].confidence
    model.enableExternalScorer(scorer)
    assert model.setScorerAlphaBeta(0.5, 2) == 0
    expected = Decoder(model.alphabet, scorer, 32, 0.5, 2).decode(model.log_probs(SPEECH))[0]
    found = model.sttWithMetadata(SPEECH).transcripts[0]
    assert (found.text, found.confidence) == (expected.text, expected.score)
    assert found.confidence != plain
    assert model.disableExternalScorer() == 0
    assert model.sttWithMetadata(SPEECH).transcripts[0].confidence == plain


def test_hot_words_are_added_and_erased(model):
    model.addHotWord("Call", -50)
    assert "call" not in model.stt(SPEECH).split()
    model.eraseHotWord("Call")
    assert model.stt(SPEECH) == TEXT
    model.addHotWord("office", -50)
    model.clearHotWords()
    assert model.stt(SPEECH) == TEXT


def test_adding_hot_words_builds_one_decoder_and_spares_an_open_stream(model, monkeypatch):
    stream, built, original = model.createStream(), [], Decoder.__init__
    monkeypatch.setattr(Decoder, "__init__", lambda *a, **k: built.append(1) or original(*a, **k))
    for word in ["call", *("z" * n for n in range(1, 50))]:
        model.addHotWord(word, -50)
    assert "call" not in model.stt(SPEECH).split() and len(built) == 1
    stream.feedAudioContent(SPEECH)
    assert stream.finishStream() == TEXT


def test_a_refused_change_raises_runtime_error_and_changes_nothing(model, tmp_path):
    model.addHotWord("please", 1)
    for refused in [
        lambda: Model(tmp_path / "missing.pbmm"),
        lambda: model.enableExternalScorer(tmp_path / "missing.scorer"),
        lambda: model.addHotWord("please", 2),
        lambda: model.addHotWord("привет", 2),
        lambda: model.addHotWord("call", float("nan")),
        lambda: model.eraseHotWord("call"),
        lambda: model.setBeamWidth(0),
        lambda: model.sttWithMetadata(SPEECH, 0),
    ]:
        with pytest.raises(RuntimeError) as caught:
            refused()
        assert isinstance(caught.value, InputError)
    model.addHotWord("call", 1)
    assert (model.stt(SPEECH), model.beamWidth()) == (TEXT, 32)


def test_a_scorer_for_the_other_output_mode_is_refused(model, tmp_path):
    with pytest.raises(RuntimeError, match="bytes"):
        model.enableExternalScorer(KENLM / "bytes.scorer")
    bytes_model = Model(random_checkpoint(tmp_path, describe(Alphabet.of_bytes())))
    with pytest.raises(RuntimeError, match="bytes"):
        bytes_model.enableExternalScorer(KENLM / "digits.scorer")


def test_threads_share_a_model(exported):
    model = Model(exported, threads=2)
    clips = [SPEECH[1000 * number :] for number in range(16)]

    def outcome(clip):
        best = model.sttWithMetadata(clip).transcripts[0]
        return best.text, best.confidence

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcome, clips)) == list(map(outcome, clips))


@pytest.mark.parametrize("kind", ["export", "checkpoint", "pb"])
@pytest.mark.slow
def test_running_a_model_never_loads_torch(kind, exported, scorer, tmp_path):
    path = {"export": exported, "pb": MODEL}.get(kind) or random_checkpoint(tmp_path)
    script = (
        "import sys; from deepspeech_pt import Model; model = Model(sys.argv[1]);"
        "model.enableExternalScorer(sys.argv[2]); model.stt(sys.argv[3]);"
        "assert not {'torch', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path, scorer, RECORDING], check=True)


def test_every_public_name_resolves():
    assert set(deepspeech_pt.__all__) <= set(dir(deepspeech_pt))
    assert all(getattr(deepspeech_pt, name).__name__ == name for name in deepspeech_pt.__all__)
