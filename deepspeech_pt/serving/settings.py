"""The flags that say where the server listens, whom it answers, and how much it takes."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import setting
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.text.files import read_text

KEY_VARIABLE = "DEEPSPEECH_PT_API_KEY"

_ORIGIN = re.compile(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d+)?")
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


@dataclass(frozen=True)
class Access:
    """Access."""

    host: str = setting("127.0.0.1", "The address to listen on. 0.0.0.0 lets other machines in.")
    port: int = setting(
        2700, "For HTTP and WebSocket. 0 takes a free one.", at_least=0, at_most=65535
    )
    wyoming_port: int | None = setting(
        None, "Also speak Wyoming, for Home Assistant, on this port.", at_least=0, at_most=65535
    )
    api_key_file: Path | None = setting(
        None, f"A file with the key that clients must give. Default: {KEY_VARIABLE}, if it is set."
    )
    allowed_origins: tuple[str, ...] = setting(
        (), "Other sites whose pages may call the server, or its own public address."
    )

    def __post_init__(self) -> None:
        for origin in self.origins:
            if not _ORIGIN.fullmatch(origin):
                raise InputError(
                    f"--allowed_origins takes sites such as https://example.org, not {origin!r}."
                )

    @property
    def origins(self) -> list[str]:
        """As browsers write them."""
        typed = (origin.lower().rstrip("/") for origin in self.allowed_origins)
        return [_DEFAULT_PORT.sub(r"\1\2", origin) for origin in typed]

    def api_key(self) -> str | None:
        key = read_text(self.api_key_file) if self.api_key_file else os.environ.get(KEY_VARIABLE)
        if key is not None and not re.fullmatch("[!-~]+", key := key.strip()):
            raise InputError(
                f"{self.api_key_file or KEY_VARIABLE} must hold the key alone: one word of ASCII "
                "letters, digits or signs."
            )
        return key


@dataclass(frozen=True)
class Limits:
    """Limits."""

    max_upload_mb: float = setting(200.0, "The largest request, in megabytes.", above=0)
    max_audio_minutes: float = setting(240.0, "The longest recording or stream.", above=0)
    max_connections: int = setting(100, "The most uploads and streams at once.", at_least=1)
    idle_seconds: float = setting(
        60.0, "How long a client may neither send nor read.", above=0, at_most=1e6
    )
    shutdown_seconds: float = setting(
        8.0, "How long live streams may go on after SIGTERM or Ctrl-C.", at_least=0, at_most=1e6
    )


@dataclass(frozen=True)
class ServerSettings:
    """Protocols."""

    language: tuple[str, ...] = setting(
        (), "The model's languages, such as cy, for Home Assistant. Default: the export's."
    )
    input_sample_rate: int = setting(
        8000,
        "The rate of a WebSocket stream that states none, as in Vosk.",
        at_least=1000,
        at_most=768_000,
    )
    live_pause: float = setting(
        0.6, "The pause that ends an utterance on a WebSocket, in seconds.", at_least=0.1, at_most=4
    )
    access: Access = Access()
    limits: Limits = Limits()
    pauses: PauseSettings = PauseSettings()
