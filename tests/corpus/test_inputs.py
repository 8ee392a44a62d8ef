"""Files as people really save them, through ds-check and through the trainer's own reading."""

import json
from contextlib import suppress
from dataclasses import replace

import pytest

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.cli.check import COMMAND
from deepspeech_pt.corpus.report import describe_new_model
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.text.files import using_encoding
from tests.corpus.support import INPUTS, read_csv

CASES = json.loads((INPUTS / "expected.json").read_text(encoding="utf-8"))


def arguments(case):
    words = [case["manifest"], *case["flags"]]
    return [word if word.startswith("--") else str(INPUTS / word) for word in words]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case["about"] for case in cases])


@each([case for case in CASES if "error" in case])
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(case, capsys):
    assert COMMAND.run([*arguments(case), "--json"]) == 2
    message = capsys.readouterr().err.replace(str(INPUTS), "")
    assert all(word in message for word in case["error"]), message


@each([case for case in CASES if "rows" in case])
def test_each_row_is_read_or_named(case, capsys):
    status = COMMAND.run([*arguments(case), "--json"])
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    assert status == any(row["problem"] for row in rows)
    for wanted, row in zip(case["rows"], rows, strict=True):
        assert row["line"] == wanted.get("line", row["line"])
        if row["problem"]:
            assert row["problem"] in wanted.get("problem", []) and row["detail"], row
        else:
            assert row["transcript"] == wanted["transcript"]
            assert -0.02 <= row["seconds"] - wanted["seconds"] <= 0.1  # codecs pad the last frame


@each([case for case in CASES if "rows" in case])
def test_training_gets_exactly_the_usable_rows_and_lists_the_others(case, capsys, tmp_path):
    COMMAND.run([*arguments(case), "--json"])
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    usable = [(row["line"], row["transcript"]) for row in rows if not row["problem"]]
    parsed = []
    replace(COMMAND, action=parsed.append).run(arguments(case))
    (settings,) = parsed
    index, limits = [], CheckSettings(max_unusable=1)
    named = (flag.partition("=")[2] for flag in case["flags"] if flag.startswith("--encoding"))
    with using_encoding(next(named, None)):
        description = describe_new_model(settings.manifest, settings.model)
        with suppress(InputError):
            index = load_set(
                settings.manifest, description, limits, name="train", list_folder=tmp_path
            )

    assert [(index.row(n).line, index.row(n).transcript) for n in range(len(index))] == usable
    listed = [row for file in tmp_path.glob("unusable-*.csv") for row in read_csv(file)]
    assert [int(row["line"]) for row in listed] == [row["line"] for row in rows if row["problem"]]
