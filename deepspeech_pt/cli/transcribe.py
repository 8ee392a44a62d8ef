"""ds-transcribe"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import REQUIRED, setting
from deepspeech_pt.cli.command import Command
from deepspeech_pt.config.flags import TextFlags
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.evaluation.report import ReportSettings
from deepspeech_pt.inference.settings import OldCheckpointFlags, PauseSettings, WakeSettings
from deepspeech_pt.transcription.settings import OutputSettings

if TYPE_CHECKING:
    from deepspeech_pt.inference.recogniser import Recogniser

_STANDARD_INPUT = Path("-")


@dataclass(frozen=True)
class TranscribeSettings:
    """Model and audio."""

    model: Path = setting(
        REQUIRED, "An export, a checkpoint folder, or DeepSpeech's .pb, .pbmm or .tflite."
    )
    audio: tuple[Path, ...] = setting(
        (), "Audio files, folders or manifests; or - for a file or 16-bit PCM on standard input."
    )
    test_files: tuple[Path, ...] = setting(
        (), "Manifests on which to report WER, CER and loss, in place of --audio."
    )
    text_replacements: Path | None = setting(
        None, "Run these on the test's transcripts, in place of the model's, and on its outputs."
    )
    phrases: Path | None = setting(
        None, "A file of phrases, one a line. The transcript is one of them, or else empty."
    )
    input_sample_rate: int | None = setting(
        None,
        "The rate of raw PCM on standard input. Default: the model's.",
        at_least=1000,
        at_most=768_000,
    )
    batch_size: int = setting(32, "Clips or segments to transcribe together.", at_least=1)
    device: str = setting("cpu", "Where the network runs: cpu, cuda or cuda:N.")
    threads: int | None = setting(
        None, "Cores for the network. Default: all, up to 8.", at_least=1, at_most=1024
    )
    output: OutputSettings = OutputSettings()
    pauses: PauseSettings = PauseSettings()
    wake: WakeSettings = WakeSettings()
    decoding: DecoderSettings = DecoderSettings()
    report: ReportSettings = ReportSettings()
    check: CheckSettings = CheckSettings()
    old_checkpoint: OldCheckpointFlags = OldCheckpointFlags()

    def __post_init__(self) -> None:
        is_live = _STANDARD_INPUT in self.audio
        if bool(self.audio) == bool(self.test_files):
            raise InputError("Give either --audio, to transcribe, or --test_files, to test.")
        if is_live and (len(self.audio) > 1 or self.output.output_dir):
            raise InputError("--audio - takes no other audio and no --output_dir. Remove them.")
        if is_live and self.output.speakers not in (None, "none"):
            raise InputError("--speakers needs a file, not --audio -. Save the recording first.")
        if self.wake != WakeSettings():
            self._check_wake_words(is_live)
        if self.phrases:
            self.decoding.refuse_beside_phrases()
        if self.input_sample_rate and not is_live:
            raise InputError("--input_sample_rate is for --audio -; a file knows its own rate.")
        if self.test_files and replace(self.output, overwrite=False) != OutputSettings():
            raise InputError("--test_files prints a report. For JSON, give --test_output_file.")
        if (self.text_replacements or self.report.scoring_replacements) and not self.test_files:
            raise InputError("Replacements apply only to --test_files. Remove that flag.")
        if self.report.test_output_file and not self.test_files:
            raise InputError("--test_output_file needs --test_files. For --audio, give --json.")

    def _check_wake_words(self, is_live: bool) -> None:
        if not self.wake.keywords:
            raise InputError("--keyword_threshold needs --keywords, the phrases to listen for.")
        if not is_live:
            raise InputError("--keywords is for --audio -. To find words in files, use ds-search.")
        if self.output.format not in ("text", "json", "jsonl") or self.phrases:
            raise InputError(
                "--keywords prints each keyword, as text or JSON, in place of a transcript. Remove "
                f"{'--phrases' if self.phrases else '--output_format'}."
            )


def _run(settings: TranscribeSettings) -> int:
    if settings.test_files:
        from deepspeech_pt.evaluation.exported import report_on

        text = TextFlags(text_replacements=settings.text_replacements)
        report_on(_open(settings), settings.test_files, settings.check, settings.report, text)
        return 0
    if settings.wake.keywords:
        from deepspeech_pt.transcription.live import listen_live

        as_json = settings.output.format != "text"
        listen_live(_open(settings).acoustic, settings.input_sample_rate, settings.wake, as_json)
        return 0
    if _STANDARD_INPUT in settings.audio:
        from deepspeech_pt.transcription.live import transcribe_live

        rate = settings.input_sample_rate
        transcribe_live(_open(settings), rate, settings.output, settings.pauses)
        return 0
    from deepspeech_pt.transcription.transcription import check_output, transcribe_files

    check_output(settings.audio, settings.output)
    failures = transcribe_files(
        _open(settings), settings.audio, settings.output, settings.pauses, settings.batch_size
    )
    return 1 if failures else 0


def _open(settings: TranscribeSettings) -> "Recogniser":
    from deepspeech_pt.inference.acoustic import open_acoustic_model
    from deepspeech_pt.inference.recogniser import recogniser_for

    flags = settings.old_checkpoint.model_flags()
    acoustic = open_acoustic_model(settings.model, flags, settings.threads, settings.device)
    return recogniser_for(
        acoustic, settings.model, settings.decoding, settings.phrases, settings.threads
    )


COMMAND = Command(
    "ds-transcribe",
    "Transcribe recordings of any length, or a live stream, with a trained model.",
    "ds-transcribe --model export/output_graph.onnx --audio clip.wav\n"
    "ds-transcribe --model export --audio talks/ --output_format srt --output_dir subs\n"
    "arecord -f S16_LE -r 16000 | ds-transcribe --model export --audio -",
    TranscribeSettings,
    _run,
    positional="audio",
)


def main() -> int:
    return COMMAND.run()
