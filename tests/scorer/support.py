"""Texts, an ARPA parser and a textbook estimator, none of which share code with the product."""

import gzip
import json
import math
import random
import subprocess
import zlib
from collections import Counter, defaultdict

import numpy as np

from deepspeech_pt.cli.scorer import main
from tests.support import ENGLISH, peer

COMMANDS = "turn the light on\nturn the light off\nopen the door\nclose the door please\n"


def ds_scorer(*arguments, status=0):
    assert main([str(argument) for argument in arguments]) == status


def build(folder, text, *flags, alphabet=ENGLISH, status=0):
    """Writes lm.scorer and lm.arpa in the folder. `text` is the content or the path of a file."""
    if isinstance(text, str | bytes):
        content, text = text.encode() if isinstance(text, str) else text, folder / "text.txt"
        text.write_bytes(content)
    flags += ("--alphabet_config_path", alphabet) if alphabet else ()
    outputs = "--package", folder / "lm.scorer", "--arpa", folder / "lm.arpa"
    ds_scorer("build", "--input_txt", text, *outputs, *flags, status=status)
    return folder / "lm.scorer"


def write_alphabet(path, labels):
    path.write_text("".join(f"{label}\n" for label in labels), encoding="utf-8")
    return path


def random_sentences(count, seed=0, words=300):
    """Zipf's law, with repeated phrases, so that every order has n-grams of many counts."""
    draw = random.Random(seed)
    vocabulary = sorted(
        {"".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=4)) for _ in range(words)}
    )
    weights = [1 / rank for rank in range(1, len(vocabulary) + 1)]
    phrases = [
        " ".join(draw.choices(vocabulary, weights, k=draw.randint(1, 4))) for _ in range(words)
    ]
    return [
        " ".join(draw.choices(phrases, [1 / n for n in range(1, words + 1)], k=draw.randint(1, 3)))
        for _ in range(count)
    ]


def parse_arpa(path):
    """{n-gram: (log10 probability, log10 back-off)}"""
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    rows = [line.split("\t") for line in content.decode().split("\n") if "\t" in line]
    return {tuple(row[1].split(" ")): (float(row[0]), float([*row, 0][2])) for row in rows}


def vocabulary_of(folder):
    unigrams = {ngram[0] for ngram in parse_arpa(folder / "lm.arpa") if len(ngram) == 1}
    return unigrams - {"<s>", "</s>", "<unk>"}


def assert_same_model(ours, theirs, tolerance=1e-4):
    assert ours.keys() == theirs.keys()
    worst = max(abs(a - b) for key in ours for a, b in zip(ours[key], theirs[key], strict=True))
    assert worst <= tolerance


def textbook_model(sentences, thresholds):
    """Interpolated modified Kneser-Ney (Chen and Goodman, 1998), as `parse_arpa` would give it."""
    order = len(thresholds)
    counts = Counter(
        words[start : start + n]
        for words in (("<s>", *sentence.split(), "</s>") for sentence in sentences)
        for n in range(1, order + 1)
        for start in range(len(words) - n + 1)
    )
    del counts["<s>",]
    left_words = Counter(ngram[1:] for ngram in counts)
    probabilities, backoffs = {}, {}
    for n, threshold in enumerate(thresholds, 1):
        adjusted = {
            ngram: count if n == order or ngram[0] == "<s>" else left_words[ngram]
            for ngram, count in counts.items()
            if len(ngram) == n
        }
        discounts = _discounts(Counter(adjusted.values()))
        kept = {
            ngram: count - discounts[min(count, 3)]
            for ngram, count in adjusted.items()
            if counts[ngram] > threshold or ngram == ("</s>",)
        }
        totals, spent = defaultdict(float), defaultdict(float)
        for ngram, count in adjusted.items():
            totals[ngram[:-1]] += count
            spent[ngram[:-1]] += kept.get(ngram, 0)
        backoffs |= {context: 1 - spent[context] / totals[context] for context in totals}
        if n == 1:
            kept["<unk>",] = 0
        for ngram, count in kept.items():
            lower = probabilities[ngram[1:]] if n > 1 else 1 / len(kept)
            probabilities[ngram] = count / totals[ngram[:-1]] + backoffs[ngram[:-1]] * lower
    probabilities["<s>",] = 1
    return {
        ngram: (math.log10(probability), math.log10(backoffs.get(ngram, 1)))
        for ngram, probability in probabilities.items()
    }


def _discounts(with_count):
    if all(with_count[k] for k in (1, 2, 3)):
        y = with_count[1] / (with_count[1] + 2 * with_count[2])
        solved = [k - (k + 1) * y * with_count[k + 1] / with_count[k] for k in (1, 2, 3)]
        if min(solved) > 1e-9:
            return [0, *solved]
    return [0, 0.5, 1, 1.5]


def in_deepspeech(script, **job):
    """Run a script beside ds_ctcdecoder 0.9.3. It gets `job` and `alphabet`, and sets `result`."""
    prelude = (
        "import json, sys, numpy, ds_ctcdecoder as ds\n"
        "job = json.load(sys.stdin)\n"
        "alphabet = ds.Alphabet(job['alphabet']) if job['alphabet'] else ds.UTF8Alphabet()\n"
    )
    finished = subprocess.run(
        [peer("python"), "-I", "-c", f"{prelude}{script}\nprint(json.dumps(result))"],
        input=json.dumps(job, default=str),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def without_our_part(scorer):
    """The file as DeepSpeech would have written it."""
    content = scorer.read_bytes()
    (path := scorer.with_name("original.scorer")).write_bytes(content[: content.index(b"DSPT-SCR")])
    return path


DECODE = """
scorer = ds.Scorer(1, 1, job["scorer"], alphabet)
stored = ds.Scorer()
stored.set_alphabet(alphabet)
stored.load_lm(job["scorer"].encode())
probs = numpy.array(job["probs"])
result = [ds.ctc_beam_search_decoder(probs, alphabet, 32, scorer=s)[0][1] for s in (None, scorer)]
result += [stored.alpha, stored.beta]
"""


def misheard(alphabet, heard, said):
    """Probabilities that favour `heard` a little over `said`, with a blank after each label."""
    frames = np.full((2 * len(alphabet.encode(said)), len(alphabet) + 1), 1e-5)
    frames[1::2, -1] = 1
    for text, probability in ((said, 0.4), (heard, 0.6)):
        labels = alphabet.encode(text)
        frames[2 * np.arange(len(labels)), labels] += probability
    return frames.tolist()


def kenlm_of(binary, folder):
    """KenLM's own reader, on the bytes of a model."""
    import kenlm

    (file := folder / f"{zlib.crc32(binary):x}.binary").write_bytes(binary.tobytes())
    return kenlm.Model(str(file))


def chains(model, units):
    """Whether KenLM finds each of a sentence's longest n-grams."""
    lengths = [length for _, length, _ in model.full_scores(" ".join(units))]
    return all(length == min(place + 2, model.order) for place, length in enumerate(lengths))
