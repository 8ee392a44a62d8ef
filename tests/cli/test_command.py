from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import flags_of, setting, settings_from
from deepspeech_pt.cli import train
from deepspeech_pt.cli.command import Command


@dataclass(frozen=True)
class Inner:
    """Inner group."""

    rate: float | None = setting(None, "A rate.", above=0)
    mode: Literal["a", "b"] = setting("a", "A mode.", aliases=("old_mode",))


@dataclass(frozen=True)
class Example:
    """Outer group."""

    files: tuple[Path, ...] = setting((), "Files.")
    specs: tuple[str, ...] = setting((), "Specs.", split_commas=False)
    early_stop: bool = setting(False, "A switch.")
    normalize: bool = setting(True, "A switch whose name starts like a negation.")
    count: int = setting(1, "A count.", at_least=-5, hidden=True)
    inner: Inner = Inner()


def parse(*arguments):
    seen = []
    status = Command("tool", "Does it.", "tool --files a", Example, seen.append, "files").run(
        [str(word) for word in arguments]
    )
    return seen[0] if status == 0 and seen else status


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--early_stop", Example(early_stop=True)),
        ("--early-stop true", Example(early_stop=True)),
        ("--early_stop=True", Example(early_stop=True)),
        ("--early_stop --early_stop False", Example()),
        ("--nonormalize", Example(normalize=False)),
        ("--no-normalize", Example(normalize=False)),
        ("--early_stop a.csv", Example(early_stop=True, files=(Path("a.csv"),))),
        ("--count -3", Example(count=-3)),
        ("-count=1e3", Example(count=1000)),
        ("--rate= --files=", Example()),
        ("--old_mode b --rate .5", Example(inner=Inner(rate=0.5, mode="b"))),
        ("--files a,b c --files d", Example(files=tuple(map(Path, "abcd")))),
        ("--specs x[a=1,b=2] y --specs=z", Example(specs=("x[a=1,b=2]", "y", "z"))),
    ],
)
def test_syntaxes(line, expected):
    assert parse(*line.split()) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--erly_stop", "Did you mean --early_stop?"),
        ("--count", "--count needs a value"),
        ("--count --early_stop", "--count needs a value"),
        ("--count 1.5", "--count must be a whole number"),
        ("--count -6", "at least -5"),
        ("--rate nan", "--rate must be a number"),
        ("--rate 0", "above 0"),
        ("--mode c", "one of a, b"),
        ("--early_stop=perhaps", "true or false"),
        ("--nocount", "no flag --nocount"),
        ("--flagfile absent.txt", "absent.txt"),
    ],
)
def test_mistakes_are_named(line, message, capsys):
    assert parse(*line.split()) == 2
    assert message in capsys.readouterr().err


def test_a_file_with_a_comma_in_its_name_is_one_file(tmp_path):
    (file := tmp_path / "Smith, John.csv").touch()
    assert parse("--files", file).files == (file,)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flag_file_gives_way_to_the_command_line(tmp_path, encoding):
    lines = ["# comment", "--files=my old.csv", "", "--count 4 \\", "--specs=a b", "--early_stop"]
    (file := tmp_path / "flags.txt").write_bytes("\r\n".join(lines).encode(encoding))
    assert parse("--flagfile", file, "--files", "new.csv") == Example(
        files=(Path("new.csv"),), specs=("a b",), count=4, early_stop=True
    )


@pytest.mark.parametrize(
    "text",
    [
        '--files="C:\\my clips\\a.csv"\n--count=4',
        "--files 'C:\\my clips\\a.csv' # this week's\n--count=4  # or 5",
        "--files=C:\\my clips\\a.csv\n--count = 4",
        '--count=4 --files "C:\\my clips\\a.csv"',
        "--count=4 \\\n  --files='C:\\my clips\\a.csv' \\\n",
    ],
)
def test_a_flag_file_may_be_typed_as_in_a_shell_script(tmp_path, text):
    (file := tmp_path / "flags.txt").write_text(text)
    assert parse("--flagfile", file) == Example(files=(Path("C:\\my clips\\a.csv"),), count=4)


def test_flag_file_that_includes_itself(tmp_path, capsys):
    (file := tmp_path / "flags.txt").write_text(f"--flagfile={file}")
    assert parse("--flagfile", file) == 2
    assert "includes itself" in capsys.readouterr().err


def test_help_is_grouped_and_hides_old_flags(capsys):
    parse("--help")
    text = capsys.readouterr().out
    assert text.index("Outer group:") < text.index("--files PATH") < text.index("Inner group:")
    assert "--count" not in text
    parse("--helpfull")
    assert "--count" in capsys.readouterr().out


def test_python_values_are_checked_like_text():
    given = {"files": Path("a"), "specs": ["x,y"], "rate": 2, "early_stop": True}
    assert settings_from(Example, given) == Example(
        files=(Path("a"),), specs=("x,y",), early_stop=True, inner=Inner(rate=2.0)
    )
    for wrong in ({"count": True}, {"count": [1]}, {"files": 3}, {"cuont": 1}):
        with pytest.raises(InputError, match=r"--(count|files)"):
            settings_from(Example, wrong)


def test_ds_trains_help_fits_two_screens_and_helpfull_has_the_rest(capsys):
    assert train.COMMAND.run(["--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 48 and "--helpfull" in lines[-1]
    assert train.COMMAND.run(["--helpfull"]) == 0
    assert {f"--{flag.name}" for flag in flags_of(train.COMMAND.settings_type)} <= set(
        capsys.readouterr().out.split()
    )
