"""Cut sets that Lhotse itself has written, against the audio that it loads from them."""

import json

import numpy as np
import pytest
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet, fastcopy

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.transcripts import read_sentences
from tests.corpus.support import indexed, read_csv, write_clip
from tests.training.support import corpus, train_tiny


def cuts_of(recording, *parts):
    """Each part is a start, a duration and a channel."""
    supervisions = SupervisionSet.from_segments(
        SupervisionSegment(f"u{n}", recording.id, *part, text=f"text {'abc'[n]}", speaker="ana")
        for n, part in enumerate(parts)
    )
    return CutSet.from_manifests(RecordingSet.from_recordings([recording]), supervisions)


def rows_of(cuts, file):
    CutSet.from_cuts(cuts).to_file(file)
    return list(read_rows(file, labelled=True))


@pytest.mark.slow
def test_a_cut_set_trains_to_the_losses_of_its_csv(tmp_path):
    table = read_csv(manifest := corpus(tmp_path))
    recordings = [Recording.from_file(tmp_path / row["wav_filename"]) for row in table]
    supervisions = [
        SupervisionSegment(f"utt-{n}", each.id, 0, each.duration, text=row["transcript"])
        for n, (each, row) in enumerate(zip(recordings, table, strict=True))
    ]
    CutSet.from_manifests(
        RecordingSet.from_recordings(recordings), SupervisionSet.from_segments(supervisions)
    ).to_file(cuts := tmp_path / "cuts.jsonl.gz")
    ours, theirs = (
        train_tiny(tmp_path, train_files=file, checkpoint_dir=f"{file}.run", augment="volume")
        for file in (manifest, cuts)
    )
    assert [e["train_loss"] for e in ours.history] == [e["train_loss"] for e in theirs.history]


@pytest.mark.parametrize("name", ["cuts.jsonl", "cuts.jsonl.gz", "cuts.json"])
@pytest.mark.parametrize(
    "cut_up",
    [
        lambda cuts: cuts,
        lambda cuts: cuts.trim_to_supervisions(keep_all_channels=True),
        lambda cuts: cuts.trim_to_supervisions(keep_overlapping=False, min_duration=1.5),
        lambda cuts: cuts.cut_into_windows(1.5),
    ],
)
def test_each_supervision_is_one_row_however_the_recording_is_cut(tmp_path, cut_up, name):
    recording = Recording.from_file(write_clip(tmp_path / "call.wav", 3, channels=2))
    parts = [(0.25, 1.0, 0), (1.0, 0.75, 1), (2.0, 1.0, 0)]
    rows = rows_of(cut_up(cuts_of(recording, *parts)), tmp_path / name)
    assert [(row.id, row.transcript, row.speaker) for row in rows] == [
        (f"u{n}", f"text {letter}", "ana") for n, letter in enumerate("abc")
    ]
    for row, (start, duration, channel) in zip(rows, parts, strict=True):
        [expected] = recording.load_audio(channel, start, duration)
        np.testing.assert_array_equal(load(row.clip, 16000), expected)


def test_a_recording_numbers_the_channels_of_all_its_files(tmp_path):
    first, second = (
        Recording.from_file(write_clip(tmp_path / name, channels=2)) for name in ("a.wav", "b.wav")
    )
    sources = [*first.sources, fastcopy(second.sources[0], channels=[2, 3])]
    recording = fastcopy(first, sources=sources, channel_ids=[0, 1, 2, 3])
    one, pair, apart = rows_of(
        [cuts_of(recording, (0, 1, channels))[0] for channels in (3, [2, 3], [0, 2])],
        tmp_path / "cuts.jsonl",
    )
    np.testing.assert_array_equal(load(one.clip, 16000), recording.load_audio(3)[0])
    np.testing.assert_allclose(load(pair.clip, 16000), recording.load_audio([2, 3]).mean(0))
    assert apart.problem and "channels [0, 2]" in apart.detail


def test_a_cut_that_lhotse_would_compute_is_named(tmp_path):
    [cut] = cuts_of(Recording.from_file(write_clip(tmp_path / "a.wav", rate=48000)), (0, 1, 0))
    piped = fastcopy(cut.recording.sources[0], type="command", source="touch ran")
    computed = {
        "Speed": cut.perturb_speed(1.1),
        "Volume": cut.perturb_volume(2),
        "Resample": cut.resample(8000).resample(16000),
        "mixing": cut.mix(cut, snr=10),
        "padding": cut.pad(2),
        "'command'": fastcopy(cut, recording=fastcopy(cut.recording, sources=[piped])),
        "no recording": fastcopy(cut, recording=None),
    }
    *rows, resampled = rows_of([*computed.values(), cut.resample(16000)], tmp_path / "cuts.jsonl")
    for line, (row, (cause, each)) in enumerate(zip(rows, computed.items(), strict=True), 1):
        assert (row.line, row.problem) == (line, "unreadable")
        assert cause in row.detail and repr(each.id) in row.detail
    assert not (resampled.problem or resampled.clip.is_segment)


@pytest.mark.parametrize(
    "damage", [{"start": "x"}, {"start": -5}, {"recording": [1]}, {"supervisions": [{}]}]
)
def test_a_damaged_cut_costs_one_row(tmp_path, damage):
    [cut] = cuts_of(Recording.from_file(write_clip(tmp_path / "a.wav")), (0, 1, 0))
    lines = [json.dumps(cut.to_dict() | change) for change in (damage, {})]
    (file := tmp_path / "cuts.jsonl").write_text("\n".join(lines))
    assert [row.problem for row in read_rows(file)] == ["malformed", None]


def test_relative_paths_count_from_the_working_folder(tmp_path, monkeypatch):
    write_clip(tmp_path / "recipe" / "a.wav")
    monkeypatch.chdir(tmp_path / "recipe")
    cuts = cuts_of(Recording.from_file("a.wav"), (0, 1, 0))
    for file in (outside := tmp_path / "cuts.jsonl", inside := tmp_path / "recipe" / "cuts.jsonl"):
        cuts.to_file(file)
    monkeypatch.chdir(tmp_path)
    assert len(indexed(inside)) == 1
    with pytest.raises(InputError, match="missing"):
        indexed(outside)
    monkeypatch.chdir(tmp_path / "recipe")
    assert indexed(outside).row(0).id == "u0"


def test_cuts_are_text_for_a_scorer_and_their_halves_say_how_to_join_them(tmp_path):
    cuts = cuts_of(Recording.from_file(write_clip(tmp_path / "a.wav")), (0, 1, 0))
    cuts.to_file(file := tmp_path / "cuts.jsonl.gz")
    assert [block.text for block in read_sentences([file])] == ["text a\n"]
    for half in cuts.decompose()[:2]:
        half.to_file(file)
        with pytest.raises(InputError, match="lhotse cut simple"):
            list(read_rows(file))
