import html
import json
import pickle

import pandas as pd
import pytest
import torch

from deepspeech_pt import train
from tests.training.support import corpus, saved, train_tiny


@pytest.mark.slow
def test_the_result_has_the_rows_the_intervals_the_module_and_the_report(tmp_path):
    flags = {"test_files": corpus(tmp_path, 3, "test", 6), "test_output_file": tmp_path / "t.json"}
    result = pickle.loads(pickle.dumps(train_tiny(tmp_path, **flags, epochs=1)))  # as ranks send it
    [test] = result.tests
    assert test.records == json.loads(flags["test_output_file"].read_text())
    table = pd.DataFrame(test.records)
    assert table.word_distance.sum() == test.substitutions + test.deletions + test.insertions
    assert table.cer.min() <= test.cer_interval[0] <= test.cer <= test.cer_interval[1]

    weights = saved(tmp_path / "run").model.weights
    assert isinstance(result.module, torch.nn.Module) and not result.module.training
    for name, tensor in result.module.state_dict().items():
        assert torch.equal(tensor, torch.tensor(weights[name]))
    assert html.escape((tmp_path / "run" / "report.html").read_text()) in result._repr_html_()

    tested = train(checkpoint_dir=tmp_path / "run", test_files=flags["test_files"], beam_width=4)
    assert f"<td>{test.cer:.1%} (" in tested._repr_html_()
    assert tested.module.state_dict().keys() == weights.keys()
