import json
import re

import pytest
from rapidfuzz.distance import Levenshtein

from tests.support import DEMO
from tests.training.support import corpus, train_tiny


@pytest.mark.slow
def test_the_report_opens_with_the_figure_against_last_times_on_the_same_rows(trained, tmp_path):
    def week(rows, limit_test, **flags):
        result = train_tiny(
            tmp_path,
            **{"load_checkpoint_dir": trained, "n_hidden": None, "test_files": DEMO / "test.csv"},
            **{"limit_test": limit_test, "test_output_file": tmp_path / "rows.json", **flags},
            train_files=corpus(tmp_path, rows, transcripts=["the the lamp"]),
        )
        page = (tmp_path / "run" / "report.html").read_text()
        rows = json.loads((tmp_path / "rows.json").read_text())
        return result.tests[0], page, {row["wav_filename"]: row for row in rows}

    first, page, before = week(4, 20, learning_rate=1e-6)
    assert "than last time" not in page
    second, page, after = week(12, 30, learning_rate=0.003)
    opening = re.search(r'class="opening">(.*?)</p>', page)[1]
    same = [after[name] for name in before]
    errors = sum(Levenshtein.distance(row["src"], row["res"]) for row in same)
    now = errors / sum(len(row["src"]) for row in same)
    assert opening.startswith(f"On 30 rows of test.csv, the model gets {second.cer:.1%} (")
    assert (
        f"worse than last time: on the 20 rows that both had, CER went from {first.cer:.1%} "
        in opening
    )
    assert f"to {now:.1%}. Next: " in opening
    assert page.index("What to do next") < page.index("transcribed minutes") < page.index("Loss")
