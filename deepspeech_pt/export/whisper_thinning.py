"""Finds which frames of silence in Whisper's window can stand for each other, if any can.

They are not all alike: at a twentieth of the positions, Whisper parks its spare attention.
"""

import copy
from dataclasses import replace

import numpy as np

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.decoding.whisper import SAMPLE_RATE, DecoderState, Whisper
from deepspeech_pt.models.clustering import clusters
from deepspeech_pt.models.whisper_context import SYNTHETIC_SPEECH

_GROUPS = 96
# The groups of the silence after this fit real clips better than those after a synthetic word.
_TONE = 0.2 * np.sin(2 * np.pi * 200 / SAMPLE_RATE * np.arange(4000, dtype=np.float32))
_PROBES = ((0, 1.0), (5, 3.0))  # offsets and durations, in seconds
_TOKENS_COMPARED = 12
_MOST_DIVERGENCE = 0.03  # nats a token (KL). Whisper small and base have under 0.01, and tiny 0.3


def silence_groups(whisper: Whisper) -> list[list[int]]:
    """For `WhisperHeader.silence`. Empty if Whisper would then write other text."""
    clips = [Clip(SYNTHETIC_SPEECH, offset=offset, duration=length) for offset, length in _PROBES]
    probes = [load(clip, SAMPLE_RATE)[: whisper.window_samples] for clip in clips]
    whole = [whisper.encode(samples) for samples in probes]
    groups = clusters(whisper.encode(_TONE).frames(), _GROUPS)
    thinned = copy.copy(whisper)
    thinned.header = replace(whisper.header, silence=groups)
    pairs = zip(whole, map(thinned.encode, probes), strict=True)
    divergence = np.mean([_divergence(whisper, *pair) for pair in pairs])
    return groups if divergence < _MOST_DIVERGENCE else []


def _divergence(whisper: Whisper, whole: DecoderState, thinned: DecoderState) -> float:
    """Along the text that Whisper writes from the whole window."""
    prompts = whisper.header.prompts
    tokens = list(prompts.get("en") or next(iter(prompts.values())))
    most = min(len(tokens) + _TOKENS_COMPARED, whisper.header.positions)
    rows = [whole.start(tokens)]
    while len(tokens) < most and (token := int(rows[-1][-1].argmax())) != whisper.end_token:
        tokens.append(token)
        rows.append(whole.extend([0], [token]))
    expected = np.concatenate(rows)
    return float((np.exp(expected) * (expected - thinned.start(tokens))).sum(axis=1).mean())
