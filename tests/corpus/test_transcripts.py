import pytest

from deepspeech_pt.corpus.transcripts import read_sentences
from tests.corpus.support import write_text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.tsv", "sentence_id\tsentence\tsource\nx\tyes, please\twiki\n\ny\tno\twiki\n"),
        ("s.csv", '\ufeffid,Text\r\n1,"yes, please"\r\n2,no\r\n'),
        ("s.csv", "sentence\nyes, please\nno\n"),
        ("s.jsonl", '{"id": 1, "text": "yes, please"}\n{"text": "no"}\n'),
    ],
)
def test_a_table_of_sentences_needs_no_audio(tmp_path, name, text):
    blocks = read_sentences([write_text(tmp_path / name, text)])
    assert "".join(block.text for block in blocks) == "yes, please\nno\n"
