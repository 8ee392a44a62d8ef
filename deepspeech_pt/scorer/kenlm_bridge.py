"""Hands a scorer to the `kenlm` package, which trusts whatever file it is given."""

import tempfile
from pathlib import Path
from typing import Any

from deepspeech_pt.scorer.reader import verify
from deepspeech_pt.scorer.scorer import Scorer


def open_in_kenlm(scorer: Scorer) -> Any:
    """A `kenlm.Model` of the scorer's language model, after every entry has been checked."""
    import kenlm

    verify(scorer)
    config = kenlm.Config()
    config.show_progress = False
    if not scorer.is_arpa:
        return kenlm.Model(str(scorer.path), config)
    config.load_method = kenlm.LoadMethod.READ
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        binary = Path(folder) / "lm.binary"
        binary.write_bytes(scorer.model_bytes.data)
        return kenlm.Model(str(binary), config)
