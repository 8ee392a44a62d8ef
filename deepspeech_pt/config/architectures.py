"""Each architecture's sizes, traits and recipe, readable without torch."""

from deepspeech_pt.config.conformer import Conformer
from deepspeech_pt.config.deepspeech import DeepSpeech
from deepspeech_pt.config.encoder import Encoder
from deepspeech_pt.config.jasper import Jasper, QuartzNet
from deepspeech_pt.config.traits import Architecture, Chunking

__all__ = ["Architecture", "Chunking", "Conformer", "DeepSpeech", "Encoder", "Jasper", "QuartzNet"]

ARCHITECTURES: dict[str, type[Architecture]] = {
    each.name: each for each in (DeepSpeech, Conformer, Jasper, QuartzNet, Encoder)
}
