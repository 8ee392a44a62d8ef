"""ds-serve"""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.base.settings import REQUIRED, setting
from deepspeech_pt.cli.command import Command
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.inference.settings import OldCheckpointFlags
from deepspeech_pt.serving.settings import ServerSettings

EXTRA = ("starlette", "uvicorn", "websockets", "python_multipart", "wyoming")
_MOST_DEFAULT_THREADS = 8


@dataclass(frozen=True)
class ServeSettings:
    """Model."""

    model: Path = setting(
        REQUIRED, "An export, a checkpoint folder, or DeepSpeech's .pb, .pbmm or .tflite."
    )
    phrases: Path | None = setting(
        None, "A file of phrases, one a line, for the requests that bring no list of their own."
    )
    device: str = setting("cpu", "Where the network runs: cpu, cuda or cuda:N.")
    threads: int | None = setting(
        None,
        f"Cores for one call to the network. Default: half, up to {_MOST_DEFAULT_THREADS}.",
        at_least=1,
        at_most=1024,
    )
    server: ServerSettings = ServerSettings()
    decoding: DecoderSettings = DecoderSettings()
    old_checkpoint: OldCheckpointFlags = OldCheckpointFlags()

    def __post_init__(self) -> None:
        if self.phrases:
            self.decoding.refuse_beside_phrases()


def _run(settings: ServeSettings) -> None:
    if not all(map(find_spec, EXTRA)):
        raise InputError("The server needs its extra: pip install 'deepspeech_pt[serve]'")
    key = settings.server.access.api_key()

    from deepspeech_pt.inference.acoustic import open_acoustic_model
    from deepspeech_pt.inference.recogniser import recogniser_for
    from deepspeech_pt.serving.server import serve
    from deepspeech_pt.serving.service import Service

    threads = settings.threads or min(max(core_count() // 2, 1), _MOST_DEFAULT_THREADS)
    flags = settings.old_checkpoint.model_flags()
    acoustic = open_acoustic_model(settings.model, flags, threads, settings.device)
    recogniser = recogniser_for(
        acoustic, settings.model, settings.decoding, settings.phrases, threads
    )
    workers = max(core_count() // threads - 1, 1)  # one share of the cores is the live streams'
    serve(Service(recogniser, settings.model.absolute().name, settings.server, workers), key)


COMMAND = Command(
    "ds-serve",
    "Serve a model: a web page, OpenAI's API, Vosk's WebSocket protocol and Wyoming.",
    "ds-serve --model export\n"
    "ds-serve --model export --wyoming_host 0.0.0.0 --wyoming_port 10300 --language cy",
    ServeSettings,
    _run,
)


def main() -> int:
    return COMMAND.run()
