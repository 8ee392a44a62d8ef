import gzip

import pytest

from deepspeech_pt.scorer.cleaning import Cleaner
from deepspeech_pt.scorer.word_lists import WordList
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from tests.support import DEMO, ENGLISH

COUNTS = {"the": 1200, "stent": 30, "don't": 2}


def read(path, text):
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    found = WordList.at(path)
    return found and found.counts(Cleaner(Alphabet.from_file(ENGLISH), TextRules()))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.txt", "the 1200\nstent 30\ndon't 2"),
        ("packed.txt.gz", "the 1200\nstent 30\ndon't 2\n"),
        ("spaced.csv", "the;1\u00a0200\nstent;30\ndon't;2\n"),
        ("uniq.txt", "   1000 the\n    200 The\n     30 stent\n      2 don't\n"),
        ("ranked.tsv", "1\tthe\t1200\n2\tstent\t30\n3\tdon't\t2\n4\tnever\t0\n"),
        ("excel.csv", '\ufeffword,count\r\nthe,"1,200"\r\n,\r\nstent,30\r\ndon\'t,2\r\n'),
        ("titled.csv", "Our words;\n\nWord;Count\nTHE;1,2e3\nstent;30,0\ndon't;2\n"),
    ],
)
def test_counts_are_read_as_people_save_them(tmp_path, name, text):
    assert read(tmp_path / name, text) == COUNTS


def test_a_bare_list_may_have_a_few_terms_of_several_words(tmp_path):
    counts = read(tmp_path / "terms.txt", "Stent\n" * 20 + "mitral valve\n")
    assert counts == {"stent": 20, "mitral": 1, "valve": 1}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "yes\ncall me later\nno\nopen the door\n",
        "open the door\nshut it now\nstop\n",
        "wav_filename,transcript\na.wav,1\nb.wav,2\nc.wav,3\n",
        "今天天气很好\n我们去公园散步\n",
    ],
)
def test_sentences_and_manifests_are_no_lists(tmp_path, text):
    assert read(tmp_path / "text.csv", text) is None
    assert WordList.at(DEMO / "train.csv") is WordList.at(next(DEMO.glob("clips/*"))) is None
