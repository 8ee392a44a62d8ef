import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import InputError
from deepspeech_pt.dataloading.augmentation.operations import OPERATIONS, parse_augmentations
from tests.support import ROOT


def parse(spec):
    [augmentation] = parse_augmentations([spec])
    return augmentation


@pytest.mark.parametrize(
    ("text", "at_start", "at_end"),
    [
        ("-3", (-3, -3), (-3, -3)),
        ("-3~2", (-5, -1), (-5, -1)),
        ("-10:-40", (-10, -10), (-40, -40)),
        (" 1e1 : .5 ~ 0.5 ", (9.5, 10.5), (0, 1)),
    ],
)
def test_the_four_forms_of_a_range(text, at_start, at_end):
    dbfs = parse(f"volume[ dbfs ={text}]").ranges["dbfs"]
    assert (dbfs.value(0, -1), dbfs.value(0, 1)) == at_start
    assert (dbfs.value(1, -1), dbfs.value(1, 1)) == at_end
    assert dbfs.value(0.5, 0) == (sum(at_start) + sum(at_end)) / 4


def test_draws_are_rounded_and_kept_within_limits():
    count = parse("frequency_mask[n=1:3~4]").ranges["n"]
    assert [count.value(0.3, 0), count.value(0, -1), count.value(9, 0)] == [2, 0, 3]


def test_chance_domain_and_source():
    assert (parse("add").chance, parse("add").stage) == (1, "features")
    assert parse("add[domain=signal,p=.25]").chance == 0.25
    assert parse("add[domain=signal,p=.25]").stage == "signal"
    assert parse(r"overlay[source=C:\my noise[2]\a~1.csv]").source == Path(
        r"C:\my noise[2]\a~1.csv"
    )


def test_coquis_spellings():
    coqui = parse("warp[num_t=4,num_f=2,warp_t=0.5,warp_f=0.2]")
    assert coqui.ranges == parse("warp[nt=4,nf=2,wt=0.5,wf=0.2]").ranges
    several = parse_augmentations(["pitch add[p=1, stddev=2] add,tempo ", "volume [p=0]"])
    assert [each.name for each in several] == ["pitch", "add", "add", "tempo", "volume"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("revreb", "Did you mean reverb"),
        ("Volume", "Did you mean volume"),
        ("time-mask", "Did you mean time_mask"),
        ("xyz", "Choose from overlay"),
        ("volume[p=0.5,", "in quotes"),
        ("volume(p=0.5)", r"name\[key=value"),
        ("volume[]", "expected key=value"),
        ("volume[-20]", "expected key=value"),
        ("volume[p=0,5]", "expected key=value"),
        ("volume[dbf=3]", "Did you mean dbfs"),
        ("volume[domain=signal]", "The keys are p, dbfs"),
        ("warp[nt=1,num_t=2]", "nt is given twice"),
        ("volume[p=50]", "p must be at most 1"),
        ("volume[p=0.1:0.5]", "p must be a plain number"),
        ("volume[dbfs=nan]", "dbfs must be a number"),
        ("volume[dbfs=1:2:3]", "a:b~r"),
        ("volume[dbfs=1~]", "a:b~r"),
        ("frequency_mask[n=1.5]", "n must be a whole number"),
        ("tempo[factor=1:0]", "factor must be at least"),
        ("add[domain=sample]", "signal, spectrogram, features"),
        ("overlay[snr=3]", "source=noise.csv"),
    ],
)
def test_mistakes_are_explained(spec, message):
    with pytest.raises(InputError, match=message) as refusal:
        parse(spec)
    assert str(refusal.value).startswith(f"--augment {spec}: ")


@given(st.lists(st.sampled_from(["add", "p", "stddev", *"[],=~: -.1e\n\0"]), max_size=12))
def test_any_text_is_read_whole_or_refused(pieces):
    spec = "add" + "".join(pieces)
    try:
        read = "".join(each.text for each in parse_augmentations([spec]))
    except InputError as error:
        assert str(error).startswith("--augment")
    else:
        assert "".join(read.replace(",", "").split()) == "".join(spec.replace(",", "").split())


def test_the_manual_lists_every_operation_with_its_defaults():
    lines = (ROOT / "docs" / "augmentation.md").read_text(encoding="utf-8").splitlines()
    for name, operation in OPERATIONS.items():
        [line] = [line for line in lines if line.startswith(f"| `{name}` | {operation.stage}")]
        assert all(f"`{key}={p.default}`" in line for key, p in operation.parameters.items())


def test_parsing_imports_nothing_heavy():
    code = (
        "import sys, deepspeech_pt.dataloading.augmentation.operations;"
        "sys.exit(sorted({'numpy', 'torch', 'av'} & set(sys.modules)) or None)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_an_endless_value_is_refused_at_once():
    with pytest.raises(InputError, match="over 10,000 characters"):
        parse_augmentations(["add[" + "] " * 500_000])
