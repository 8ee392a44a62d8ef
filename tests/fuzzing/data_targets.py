"""Manifests, audio, and the text that people type."""

import io
import json
import struct
import tarfile
from contextlib import suppress

import numpy as np
import soundfile

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules, read_replacements
from tests.fuzzing.formats import edited_tar, edited_typed_file, sometimes_compressed
from tests.fuzzing.parsers import Sample
from tests.fuzzing.strategies import edited_bytes, edited_text
from tests.support import ENGLISH, describe

_RATE = 16000
_TONE = np.sin(np.arange(_RATE // 4) / 5, dtype=np.float32) / 2
_ALPHABET = Alphabet(tuple(" abcdefghijklmnopqrstuvwxyzé'"))
_SENTENCE = "It’s 2 o'clock, Ёж-Straße: 15% # café İ"
_MANIFESTS = [
    'wav_filename,wav_filesize,transcript\na.wav,10,one\n"b, c.wav",20,"say ""é""\nagain"\n',
    "sep=;\nA title\n\npath;text;offset;duration\r\nclips\\a.wav;yes, please;0,5;1,25\r\n",
    'client_id\tpath\tsentence\tup_votes\nx\ta.mp3\t"Well," he said\t2\ny\tb.mp3\tcafé\t0\n',
    '{"audio_filepath": "a.wav", "text": "one", "offset": 1.5, "duration": 2}\n'
    '{"audio": {"path": "b.wav"}, "sentence": "caf\\u00e9", "speaker": 7}\n',
    json.dumps([{"file_name": "a.wav", "transcription": "one", "start": 1, "end": 2}], indent=1),
]
_AUDIO_KINDS = [
    *(("WAV", kind) for kind in ("PCM_16", "PCM_24", "FLOAT", "ULAW", "IMA_ADPCM")),
    *((kind, "PCM_16") for kind in ("WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC")),
    *(("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", "MPEG_LAYER_III")),
]
_AUGMENTATIONS = [
    "overlay[p=0.5,source=noise.csv,snr=50:20~10,layers=2] reverb[delay=50~30,decay=10:2~1]",
    "resample[rate=12000:8000~4000]",
    "volume[dbfs=-10:-40] speed[factor=1~0.1]",
    "codec[p=0.1,bitrate=48000:16000], volume",
    "pitch[pitch=1~0.2] tempo[factor=1~0.5,max_time=9] warp[nt=4,nf=1,wt=0.5:1,wf=0.1]",
    "frequency_mask[n=1:3,size=1:5] time_mask[domain=signal,n=3:10~2,size=50:100~40]",
    "dropout[rate=0.05] add[domain=signal,stddev=0~0.5] multiply[domain=spectrogram,stddev=1]",
]


def manifests(folder):
    edited = sometimes_compressed(edited_typed_file)
    samples = [Sample(folder / "m.csv", text.encode(), edited, _read_rows) for text in _MANIFESTS]
    shards = [_shard(kind) for kind in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]
    return samples + [Sample(folder / "m.tar", each, edited_tar, _read_rows) for each in shards]


def sample_databases(folder):
    wav = _encoded(_TONE[:100], "WAV", "PCM_16")
    silent_packets = b"\0\3\xf8\xff\xfe" * 3  # 20 ms each, after their lengths
    opus = struct.pack(">IIBB", 1900, _RATE, 1, 2) + silent_packets
    files = (
        _sample_database("audio/wav", wav),
        _sample_database("application/vnd.mozilla.opus", opus),
    )
    return [Sample(folder / "m.sdb", file, edited_bytes, _read_rows) for file in files]


def recordings(folder):
    files = [_encoded(_TONE, *kind) for kind in _AUDIO_KINDS]
    return [Sample(folder / "clip", file, edited_bytes, _read_audio) for file in files]


def alphabets(folder):
    files = [
        ENGLISH.read_bytes(),
        "\ufeff# Hindi\r\n \r\nक\r\nि\r\n\u095b\r\n\\#\r\nA\r\n]".encode(),
    ]
    return [Sample(folder / "a.txt", file, edited_typed_file, _read_alphabet) for file in files]


def replacements(folder):
    rules = '# digits\n2 -> two\n"%" => " per cent"\n\\bit\\b\tIT\nU+0130 → i\n\\# ->\n'.encode()
    return [Sample(folder / "r.txt", rules, edited_typed_file, _read_replacements)]


def augmentations(folder):
    return [Sample(folder / "a.txt", t.encode(), edited_text, _augment) for t in _AUGMENTATIONS]


def _encoded(samples, container, coding):
    soundfile.write(file := io.BytesIO(), samples, _RATE, coding, format=container)
    return file.getvalue()


def _shard(kind):
    wav = _encoded(_TONE[:100], "WAV", "PCM_16")
    members = {"a.wav": wav, "a.txt": b"one", "é" * 60 + ".wav": wav, "b.json": b'{"text": "two"}'}
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=kind) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        link = tarfile.TarInfo("b.wav")
        link.type, link.linkname = tarfile.LNKTYPE, "a.wav"
        archive.addfile(link)
    return file.getvalue()


def _sample_database(audio_type, audio):
    def sized(content, width=4):
        return len(content).to_bytes(width) + content

    columns = {"speech": audio_type, "transcript": "text/plain"}
    schema = {"schema": [{"content": name, "mime-type": kind} for name, kind in columns.items()]}
    samples = [sized(sized(audio) + sized(text.encode())) for text in ("one", "café")]
    head = b"SAMPLEDB" + sized(json.dumps(schema).encode(), 8)
    index = struct.pack(">QQQ", 2, len(head) + 16, len(head) + 16 + len(samples[0]))
    return head + sized((2).to_bytes(8) + b"".join(samples), 8) + sized(index, 8)


def _read_rows(path):
    rows = list(read_rows(path, labelled=True))
    for row in rows:
        assert row.detail or not row.problem
        assert 0 <= row.clip.offset < np.inf and 0 <= (row.clip.duration or 0) < np.inf
        if row.clip.member and not row.problem:  # only what lies inside the edited file
            with suppress(AudioError):
                assert np.isfinite(load(row.clip, _RATE)).all()


def _read_audio(path):
    for clip in (Clip(path), Clip(path, offset=0.1, duration=0.1)):
        assert np.isfinite(load(clip, _RATE)).all()


def _read_alphabet(path):
    alphabet = Alphabet.from_file(path)
    assert alphabet.decode(alphabet.encode(text := "".join(alphabet.labels))) == text
    alphabet.unknown(Normaliser(alphabet)(_SENTENCE))
    (saved := path.with_name("saved.txt")).write_bytes(alphabet.to_text().encode())
    assert Alphabet.from_file(saved) == alphabet


def _read_replacements(path):
    Normaliser(_ALPHABET, TextRules(replacements=read_replacements(path)))(_SENTENCE).encode()


def _augment(path):
    parsed = parse_augmentations([path.read_bytes().decode(errors="surrogateescape")])
    # Those that need a corpus of noise are only parsed.
    light = [a for a in parsed[:8] if not a.source]
    features = Augmenter(describe(_ALPHABET), light, 0).from_samples(_TONE, (1, 2), 0.5, 5)
    assert len(features) >= 5 and np.isfinite(features).all()
