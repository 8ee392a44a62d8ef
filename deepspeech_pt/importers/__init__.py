"""One module for each kind of corpus, with a function `read(source)` that yields entries."""

IMPORTERS = {
    "folder": "Audio files, each with a .txt or .lab file of the same name.",
    "segments": "Long recordings with ELAN, Praat TextGrid, SRT or WebVTT files.",
    "kaldi": "A Kaldi data folder, or a folder of them.",
    "common_voice": "One language of Mozilla Common Voice.",
    "librispeech": "LibriSpeech, or some of its parts.",
    "mls": "One language of Multilingual LibriSpeech.",
    "timit": "TIMIT, without the two sentences that every speaker reads.",
    "vctk": "VCTK 0.80 or 0.92.",
    "ljspeech": "LJSpeech, or a corpus laid out like it.",
    "fsdd": "The Free Spoken Digit Dataset.",
}
