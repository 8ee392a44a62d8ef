"""ds-align"""

from dataclasses import dataclass
from pathlib import Path

from deepspeech_pt.base.settings import REQUIRED, setting
from deepspeech_pt.cli.command import Command
from deepspeech_pt.inference.settings import OldCheckpointFlags
from deepspeech_pt.transcription.aligning.settings import AlignmentOutputs


@dataclass(frozen=True)
class AlignSettings:
    """Model, audio and text."""

    model: Path = setting(
        REQUIRED, "An export, a checkpoint folder, or DeepSpeech's .pb, .pbmm or .tflite."
    )
    audio: tuple[Path, ...] = setting(REQUIRED, "Recordings of any length, or folders of them.")
    text: Path | None = setting(
        None,
        "Plain text, subtitles, or a Word, OpenDocument, RTF, EPUB or HTML file, which may cover "
        "several recordings; or a folder with a text for each. Default: NAME.txt beside each.",
    )
    device: str = setting("cpu", "Where the network runs: cpu, cuda or cuda:N.")
    threads: int | None = setting(
        None, "Cores for the network. Default: all, up to 8.", at_least=1, at_most=1024
    )
    outputs: AlignmentOutputs = AlignmentOutputs()
    old_checkpoint: OldCheckpointFlags = OldCheckpointFlags()


def _run(settings: AlignSettings) -> int:
    from deepspeech_pt.inference.acoustic import open_acoustic_model
    from deepspeech_pt.transcription.aligning.plan import plan_alignment
    from deepspeech_pt.transcription.aligning.run import align_files

    plan = plan_alignment(settings.audio, settings.text, settings.outputs)
    flags = settings.old_checkpoint.model_flags()
    acoustic = open_acoustic_model(settings.model, flags, settings.threads, settings.device)
    failures = align_files(acoustic, plan)
    return 1 if failures else 0


COMMAND = Command(
    "ds-align",
    "Find when each line of an untimed text is spoken, and cut recordings into training rows.",
    "ds-align --model export --audio book.mp3 --text book.txt --output_dir aligned\n"
    "ds-align --model export --audio talks/ --output_dir aligned --output_format csv,eaf",
    AlignSettings,
    _run,
    positional="audio",
)


def main() -> int:
    return COMMAND.run()
