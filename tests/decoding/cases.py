"""Made-up model outputs, tiny language models, and a search that tries every alignment."""

import itertools
import math
from collections import defaultdict

import numpy as np

from deepspeech_pt.base.settings import settings_from
from deepspeech_pt.cli.scorer import main as ds_scorer
from deepspeech_pt.decoding.factory import make_decoder
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.text.alphabet import Alphabet
from tests.support import ENGLISH, describe

LETTERS = Alphabet.from_file(ENGLISH)
TINY = Alphabet((" ", "a", "b"))
BYTES = Alphabet.of_bytes()

SENTENCES = [
    "please call the office",
    "please call the doctor now",
    "the cat sat on the mat",
    "the cat is on the bed",
    "call me at the office now",
    "we went to new york",
    "the new cat went to bed",
]


def best_text(decoder, log_probs):
    return decoder.decode(log_probs)[0].text


def scores_of(decoder, log_probs, n_best=10_000):
    return {each.text: each.score for each in decoder.decode(log_probs, n_best)}


def frames_of(classes, alphabet=LETTERS, certainty=0.99):
    """One frame for each class, which has that probability. The others share the rest."""
    probs = np.full((len(classes), len(alphabet) + 1), (1 - certainty) / len(alphabet))
    probs[np.arange(len(classes)), np.array(classes, int)] = certainty
    return np.log(probs).astype(np.float32)


def speak(text, alphabet=LETTERS, certainty=0.99):
    """Label i of the text is at frame 2i, and a blank follows it."""
    classes = [each for label in alphabet.encode(text) for each in (label, alphabet.blank)]
    return frames_of(classes, alphabet, certainty)


def silence(frames, alphabet=LETTERS, certainty=0.999):
    return frames_of([alphabet.blank] * frames, alphabet, certainty)


def mumble(likelier, other, alphabet=LETTERS, share=0.7):
    """Two texts of equal length, heard at once."""
    first, second = speak(likelier, alphabet, 0.9999), speak(other, alphabet, 0.9999)
    return np.logaddexp(first + math.log(share), second + math.log(1 - share)).astype(np.float32)


def noise(seed, frames, alphabet=LETTERS, spread=2.0):
    return normalised(np.random.default_rng(seed).normal(0, spread, (frames, len(alphabet) + 1)))


def noisy_speech(seed, text, alphabet=LETTERS, spread=1.5):
    clear = speak(text, alphabet)
    return normalised(clear + noise(seed, len(clear), alphabet, spread))


def normalised(logits):
    return (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)


def exhaustive_search(log_probs, alphabet, text_score=lambda text: 0.0, classes=None):
    """(text, score) for every text, best first. `text_score` is -inf for a forbidden one."""
    classes = classes or range(len(alphabet) + 1)
    paths = {((), alphabet.blank): 1.0}  # by the labels so far and the last frame's class
    for row in np.exp(log_probs.astype(float)).tolist():
        longer = defaultdict(float)
        for ((labels, last), probability), each in itertools.product(paths.items(), classes):
            added = () if each in (last, alphabet.blank) else (each,)
            longer[labels + added, each] += probability * row[each]
        paths = longer
    sums = defaultdict(float)
    for (labels, _), probability in paths.items():
        sums[labels] += probability
    scores = {}
    for labels, probability in sums.items():
        spelt = alphabet.decode(labels)
        if alphabet.bytes_mode and len(spelt.encode()) < len(labels):
            continue  # not UTF-8
        text = " ".join(spelt.split())
        score = math.log(probability) + text_score(spelt)
        if score > scores.get(text, -math.inf):
            scores[text] = score
    return sorted(scores.items(), key=lambda pair: -pair[1])


def build_scorer(folder, sentences, alphabet=LETTERS, closed=False):
    (folder / "text.txt").write_text("\n".join(sentences), encoding="utf-8")
    flags = ["build", "--input_txt", folder / "text.txt", "--arpa_order", 3]
    return _write_scorer(folder / "lm.scorer", alphabet, closed, flags)


def package(arpa, alphabet):
    """A scorer with a closed vocabulary."""
    return _write_scorer(arpa.with_suffix(".scorer"), alphabet, True, ["package", "--lm", arpa])


def _write_scorer(path, alphabet, closed, flags):
    if alphabet.bytes_mode:
        flags += ["--bytes_output_mode"]
    else:
        path.with_name("alphabet.txt").write_text(alphabet.to_text(), encoding="utf-8")
        flags += ["--alphabet_config_path", path.with_name("alphabet.txt")]
    assert ds_scorer([*map(str, flags), f"--closed_vocabulary={closed}", f"--package={path}"]) == 0
    return path


def write_random_arpa(path, words, seed, order=3):
    """A back-off model with arbitrary weights. Returns ln P(words | <s>), from the definition."""
    rng = np.random.default_rng(seed)
    levels = [[(word,) for word in ["<unk>", "<s>", "</s>", *words]]]
    while len(levels) < order:
        shorter = set(levels[-1])
        starts = [gram for gram in levels[-1] if gram[-1] not in ("<unk>", "</s>")]
        longer = [
            (*gram, word) for gram in starts for word in words if (*gram[1:], word) in shorter
        ]
        levels.append([gram for i, gram in enumerate(longer) if i == 0 or rng.random() < 0.6])
    prob, backoff = {}, {}
    lines = ["\\data\\", *(f"ngram {n}={len(level)}" for n, level in enumerate(levels, 1))]
    for n, level in enumerate(levels, 1):
        lines += ["", f"\\{n}-grams:"]
        for gram in level:
            prob[gram] = round(-rng.uniform(0.1, 2.5), 3)
            backoff[gram] = round(-rng.uniform(0.05, 1), 3) if n < order else 0
            ending = f"\t{backoff[gram]}" if n < order else ""
            lines.append(f"{prob[gram]}\t{' '.join(gram)}{ending}")
    path.write_text("\n".join([*lines, "", "\\end\\", ""]), encoding="utf-8")

    def last_word(gram):
        return prob[gram] if gram in prob else backoff.get(gram[:-1], 0) + last_word(gram[1:])

    def log_prob(sentence):
        seen = ("<s>", *(word if word in words else "<unk>" for word in sentence))
        grams = [seen[max(end - order, 0) : end] for end in range(2, len(seen) + 1)]
        return math.log(10) * sum(map(last_word, grams))

    return log_prob


def decoder_for(alphabet=LETTERS, **flags):
    return make_decoder(describe(alphabet), settings_from(DecoderSettings, flags))


def pyctcdecode(alphabet=LETTERS, **flags):
    return decoder_for(alphabet, decoder="pyctcdecode", **flags)
