import json

from deepspeech_pt import Alphabet
from tests.scorer.support import (
    COMMANDS,
    build,
    ds_scorer,
)
from tests.support import ENGLISH

ALPHABET = Alphabet.from_file(ENGLISH)


def info(path, capsys):
    capsys.readouterr()
    ds_scorer("info", path, "--json")
    return json.loads(capsys.readouterr().out)


def test_info_tells_what_was_built(tmp_path, capsys):
    scorer = build(
        tmp_path, COMMANDS, "--arpa_order", 2, "--default_beta", 0, "--closed_vocabulary"
    )
    assert info(scorer, capsys) == {
        "kind": "scorer",
        "order": 2,
        "ngrams": [12, 15],
        "layout": "trie",
        "quantization_bits": 8,
        "words": 9,
        "closed_vocabulary": True,
        "bytes_mode": False,
        "alphabet": list(ALPHABET.labels),
        "alpha": 0.93,
        "beta": 0,
        "unknown_word_penalty": None,
        "spelling": None,
        "normalize_text": True,
        "text_replacements": {},
    }
    bare = info(tmp_path / "lm.arpa", capsys)
    assert (bare["kind"], bare["words"], bare["alpha"]) == ("ARPA file", 9, None)
