"""The flags that say where the server listens, whom it answers, and how much it takes."""

import ipaddress
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import setting
from deepspeech_pt.inference.settings import PauseSettings, WakeSettings
from deepspeech_pt.text.files import read_text

KEY_VARIABLE = "DEEPSPEECH_PT_API_KEY"

_LOOPBACK = "127.0.0.1"

_SITE = re.compile(r"([a-z][a-z\d+.-]*://)?([\w.-]+|\[[\da-f:]+\])(:\d+)?|file://")
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


@dataclass(frozen=True)
class Access:
    """Access."""

    host: str = setting(
        _LOOPBACK, "The address to listen on. 0.0.0.0 lets other machines in, and needs a key."
    )
    port: int = setting(
        2700, "For HTTP and WebSocket. 0 takes a free one.", at_least=0, at_most=65535
    )
    wyoming_port: int | None = setting(
        None, "Also speak Wyoming, for Home Assistant, on this port.", at_least=0, at_most=65535
    )
    wyoming_host: str | None = setting(
        None,
        "Wyoming's address. It has no keys, so whoever can reach it can use it. "
        f"Default: {_LOOPBACK} if there is a key, else --host.",
    )
    api_key_file: Path | None = setting(
        None, f"A file with the key that clients must give. Default: {KEY_VARIABLE}, if it is set."
    )
    allow_anonymous: bool = setting(False, "Serve other machines though there is no key.")
    allowed_origins: tuple[str, ...] = setting(
        (),
        "Sites, apps and extensions that may call the server, such as https://example.org or "
        "app://obsidian.md; and the server's own public names.",
    )

    def __post_init__(self) -> None:
        if self.wyoming_host is not None and self.wyoming_port is None:
            raise InputError("--wyoming_host needs a port. Add --wyoming_port 10300.")
        for site in self._sites():
            if not _SITE.fullmatch(site):
                raise InputError(
                    "--allowed_origins takes sites such as https://example.org, apps such as "
                    f"app://obsidian.md, or a name of this server, not {site!r}."
                )

    @property
    def origins(self) -> list[str]:
        """The listed callers, as browsers write them but in lower case."""
        return [site for site in self._sites() if "://" in site or site == "null"]

    @property
    def names(self) -> list[str]:
        """The listed names of the server."""
        return [site for site in self._sites() if site not in self.origins]

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach --host."""
        host = self.host.strip("[]")
        try:
            address = ipaddress.ip_address(host if ":" in host else socket.gethostbyname(host))
        except (OSError, ValueError):
            raise InputError(f"--host {self.host} is no known address. Choose another.") from None
        return address.is_loopback

    def wyoming_address(self, has_key: bool) -> str:
        if self.wyoming_host is not None:
            return self.wyoming_host
        return _LOOPBACK if has_key else self.host

    def api_key(self) -> str | None:
        """None only where the server may do without."""
        key = read_text(self.api_key_file) if self.api_key_file else os.environ.get(KEY_VARIABLE)
        if key is not None and not re.fullmatch("[!-~]+", key := key.strip()):
            raise InputError(
                f"{self.api_key_file or KEY_VARIABLE} must hold the key alone: one word of ASCII "
                "letters, digits or signs."
            )
        remedy = f"Set a key, in {KEY_VARIABLE} or --api_key_file"
        if not (self.is_local or key or self.allow_anonymous):
            raise InputError(
                f"With --host {self.host}, whoever can reach this machine could use the server. "
                f"{remedy}, or give --allow_anonymous."
            )
        if "null" in self.origins and not key:
            raise InputError(f"Any web site can pass for --allowed_origins null. {remedy}.")
        return key

    def _sites(self) -> list[str]:
        typed = (re.sub(r"(?<![:/])/+$", "", site.lower()) for site in self.allowed_origins)
        return [_DEFAULT_PORT.sub(r"\1\2", site) for site in typed]


@dataclass(frozen=True)
class Limits:
    """Limits."""

    max_upload_mb: float = setting(200.0, "The largest request, in megabytes.", above=0)
    max_audio_minutes: float = setting(240.0, "The longest recording or stream.", above=0)
    max_connections: int = setting(400, "The most uploads and streams at once.", at_least=1)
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
    wake: WakeSettings = WakeSettings()

    def __post_init__(self) -> None:
        if self.wake != WakeSettings() and self.access.wyoming_port is None:
            raise InputError("Wake words are served over Wyoming. Add --wyoming_port 10300.")
