"""Which column of metadata.csv is the transcript."""

import pytest

from tests.corpus.support import read_csv


def corpus(*lines):
    audio = {f"wavs/{n}.wav": None for n in range(len(lines))}
    return audio | {"metadata.csv": "".join(f"{n}|{line}\n" for n, line in enumerate(lines))}


@pytest.mark.parametrize(
    "lines",
    [
        ["good morning to you|ana", "good night to you|bo"],
        ["ana|good morning to you", "ana|good night to you"],
    ],
)
def test_a_column_of_speakers_is_no_transcript(run_import, lines):
    rows = run_import("ljspeech", corpus(*lines))
    assert [row["transcript"] for row in rows] == ["good morning to you", "good night to you"]
    assert rows[0]["speaker"] == "ana"


@pytest.mark.parametrize(
    "lines",
    [
        ["good morning|bonjour à tous", "thank you|merci beaucoup"],
        ["wuro|the small village", "ndiyam|water for drinking"],
        ["he has 2 houses|il a 2 maisons", "we saw 3 birds|nous avons vu 3 oiseaux"],
        ["hay mucho trabajo hoy|há muito serviço hoje"],
    ],
)
def test_two_different_texts_need_the_flag(run_import, capsys, lines):
    assert not run_import("ljspeech", corpus(*lines), status=2)
    said = capsys.readouterr().err
    assert all(repr(cell) in said for cell in lines[0].split("|")) and "--text_column 2" in said
    for column in (2, 3):
        rows = run_import("ljspeech", {}, "--text_column", column, "--overwrite")
        assert [row["transcript"] for row in rows] == [s.split("|")[column - 2] for s in lines]


def test_a_row_whose_columns_disagree_is_left_out_alone(run_import, tmp_path):
    lines = ["Mr. Li, 1850|Mister Li, eighteen fifty", "£5|five pounds", "yes|", "go on|check this"]
    rows = run_import("ljspeech", corpus(*lines))
    assert [row["transcript"] for row in rows] == [
        "Mister Li, eighteen fifty",
        "five pounds",
        "yes",
    ]
    assert "--text_column" in read_csv(tmp_path / "out" / "left_out.csv")[0]["detail"]
