import re
from collections import defaultdict
from pathlib import Path

import deepspeech_pt


def test_no_public_class_name_is_used_twice():
    root, homes = Path(deepspeech_pt.__file__).parent, defaultdict(list)
    for file in root.rglob("*.py"):
        for name in re.findall(r"(?m)^class ([A-Z]\w*)", file.read_text("utf-8")):
            homes[name].append(file.relative_to(root).as_posix())
    assert "Transcript" in homes
    assert {name: files for name, files in homes.items() if files[1:]} == {}
