"""ds-scorer"""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from deepspeech_pt.cli.command import Command, run_subcommand
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.evaluation.settings import TuningSettings
from deepspeech_pt.scorer.settings import BuildSettings, InfoSettings, PackageSettings


def _build(settings: BuildSettings) -> None:
    from deepspeech_pt.corpus.manifests import expand_patterns
    from deepspeech_pt.corpus.transcripts import read_sentences
    from deepspeech_pt.scorer.building import build_scorer

    settings = replace(settings, input_txt=tuple(expand_patterns(settings.input_txt)))
    alphabet, rules = settings.text.alphabet(), settings.text.rules()
    if settings.checkpoint_dir:
        from deepspeech_pt.models.opening import open_model

        model = open_model(settings.checkpoint_dir, ModelFlags(text=settings.text)).description
        alphabet, rules = model.alphabet, model.text_rules
    sentences = read_sentences(settings.input_txt)
    for file in build_scorer(sentences, alphabet, rules, settings):
        print(file)


def _package(settings: PackageSettings) -> None:
    from deepspeech_pt.scorer.package import package_model

    package_model(settings)
    print(settings.package)


def _tune(settings: TuningSettings) -> None:
    from deepspeech_pt.evaluation.tuning import tune

    print(tune(settings))


def _info(settings: InfoSettings) -> None:
    from deepspeech_pt.scorer.reader import open_verified
    from deepspeech_pt.scorer.summary import Summary

    summary = Summary.of(open_verified(settings.scorer))
    print(json.dumps(asdict(summary), ensure_ascii=False) if settings.json else summary)


COMMANDS: dict[str, Command[Any]] = {
    "build": Command(
        "ds-scorer build",
        "Make a scorer from text, or from the transcripts of manifests.",
        "ds-scorer build --input_txt corpus.txt --checkpoint_dir checkpoints --package lm.scorer",
        BuildSettings,
        _build,
    ),
    "package": Command(
        "ds-scorer package",
        "Make a scorer from an existing language model and its vocabulary.",
        "ds-scorer package --lm lm.binary --vocab vocab.txt --alphabet alphabet.txt "
        "--package lm.scorer",
        PackageSettings,
        _package,
    ),
    "tune": Command(
        "ds-scorer tune",
        "Find the weights that decode a dev set best, and write them to the scorer.",
        "ds-scorer tune --model checkpoints --scorer lm.scorer --dev_files dev.csv",
        TuningSettings,
        _tune,
    ),
    "info": Command(
        "ds-scorer info",
        "Check a scorer or a language model, and describe it.",
        "ds-scorer info lm.scorer",
        InfoSettings,
        _info,
        positional="scorer",
    ),
}


def main(arguments: Sequence[str] | None = None) -> int:
    return run_subcommand("ds-scorer", COMMANDS, arguments)
