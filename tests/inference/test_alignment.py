import pytest

from deepspeech_pt import InputError
from tests.inference.support import RATE, RECORDING, SPEECH, joined

SAID = "Please call the office."


def test_the_model_takes_arrays_and_strings(model):
    recording, _ = joined([SPEECH], [0.5], RATE)
    (line,) = model.align(recording, f"\n{SAID}\n", sample_rate=RATE)
    assert (line.line, line.text, len(line.words)) == (2, SAID, 4)
    assert 0 <= line.start < line.end <= len(recording) / RATE
    for silence in (SPEECH[:0], 0 * SPEECH):
        assert [line.start for line in model.align(silence, [SAID])] == [None]
    assert model.align(SPEECH, []) == []
    with pytest.raises(InputError, match="the text itself"):
        model.align(SPEECH, RECORDING)
