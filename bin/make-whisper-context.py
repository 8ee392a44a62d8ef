#!/usr/bin/env python3
"""Synthesise the 30 s of speech that fill Whisper's window. Needs espeak-ng."""

import io
import subprocess
from pathlib import Path

import numpy as np
import soundfile
import soxr

TARGET = Path(__file__).parents[1] / "deepspeech_pt" / "models" / "whisper_context.ogg"
RATE, SECONDS, PAUSE = 16000, 30, 0.125
# Many languages and voices, so that it has most kinds of sound.
SENTENCES = {
    "es+m3": "El río baja despacio entre las piedras.",
    "de+f2": "Am Morgen liegt Nebel über dem Tal.",
    "sw+m1": "Watoto wanacheza chini ya mti mkubwa.",
    "fi+f4": "Järven rannalla kasvaa vanha koivu.",
    "hi+m2": "आज शाम को बारिश होगी।",
    "fr+f3": "Le train arrive toujours avant midi.",
    "id+m7": "Kami berjalan ke pasar setiap pagi.",
    "ru+f1": "За окном тихо падает снег.",
    "tr+m4": "Deniz bugün çok sakin görünüyor.",
    "en-us+f5": "The kitchen window looks over a field.",
    "it+m6": "La luna sorge dietro la collina.",
    "pl+f2": "Wieczorem czytamy książki przy stole.",
    "pt+m3": "O vento sopra forte perto do mar.",
}


def main() -> None:
    parts = []
    for voice, sentence in SENTENCES.items():
        wav = subprocess.check_output(["espeak-ng", "-v", voice, "--stdout", sentence])
        samples, rate = soundfile.read(io.BytesIO(wav))
        parts += [soxr.resample(samples, rate, RATE) / 2, np.zeros(round(PAUSE * RATE))]
    speech = np.resize(np.concatenate(parts), SECONDS * RATE)
    speech += np.random.default_rng(0).normal(0, 1e-3, len(speech))  # a quiet room
    soundfile.write(TARGET, speech, RATE, "VORBIS", compression_level=1)


if __name__ == "__main__":
    main()
