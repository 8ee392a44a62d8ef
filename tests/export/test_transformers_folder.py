import numpy as np
import pytest
import transformers

from deepspeech_pt.export.transformers_folder import write_transformers
from deepspeech_pt.inference.acoustic import AcousticModel
from tests.models.support import SPEECH, flags, pretrained_as_it_is, saved_encoder


@pytest.mark.parametrize("family", ["hubert-large", "wavlm-ctc", "w2v-bert-ctc"])
def test_each_family_goes_back_to_its_own_class(tmp_path, family):
    published, _ = saved_encoder(tmp_path / "model", family)
    stored = pretrained_as_it_is(flags(pretrained=tmp_path / "model"))
    write_transformers(stored, folder := tmp_path / "out.transformers")
    theirs = transformers.AutoModelForCTC.from_pretrained(folder)
    assert type(theirs) is type(published)
    clip, processor = SPEECH[:16000], transformers.AutoProcessor.from_pretrained(folder)
    logits = theirs(**processor(clip, sampling_rate=16000, return_tensors="pt")).logits[0].detach()
    again = pretrained_as_it_is(flags(pretrained=folder))
    for ours in stored, again:
        np.testing.assert_allclose(
            AcousticModel(ours).log_probs(clip), logits.log_softmax(-1), atol=3e-3
        )
