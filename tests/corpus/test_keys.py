import os

from deepspeech_pt.corpus import keys as caching
from tests.corpus.support import write_text


def test_a_change_of_the_code_or_a_decoder_is_not_hidden_by_the_cache(tmp_path, monkeypatch):
    source = write_text(tmp_path / "audio" / "reading.py", "limit = 1")
    library = write_text(tmp_path / "some_decoder.py", "")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(caching, "_PACKAGE", tmp_path)
    monkeypatch.setattr(caching, "_DECODERS", ["some_decoder"])
    monkeypatch.setattr(caching, "_code_stamp", caching._code_stamp.__wrapped__)
    keys = [caching.key_of(), caching.key_of()]
    write_text(source, "limit = 2")
    keys.append(caching.key_of())
    os.utime(library, (1, 1))
    assert keys[0] == keys[1] and len({*keys, caching.key_of()}) == 3
