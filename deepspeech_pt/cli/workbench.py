"""ds-workbench"""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import REQUIRED, setting
from deepspeech_pt.cli.command import Command
from deepspeech_pt.cli.serve import EXTRA


@dataclass(frozen=True)
class WorkbenchSettings:
    """Workbench."""

    folder: Path = setting(REQUIRED, "The project's folder, which is made if it is new.")
    host: str = setting("127.0.0.1", "The address to listen on. 0.0.0.0 lets other machines in.")
    port: int | None = setting(
        None, "0 takes a free one. Default: the project's last.", at_least=0, at_most=65535
    )
    browser: bool = setting(True, "Open the page in a browser.")


def _run(settings: WorkbenchSettings) -> None:
    if not all(map(find_spec, EXTRA)):
        raise InputError("The workbench needs an extra: pip install 'deepspeech_pt[serve]'")

    from deepspeech_pt.workbench.server import serve

    serve(settings.folder, settings.host, settings.port, settings.browser)


COMMAND = Command(
    "ds-workbench",
    "Record, correct and train in a browser. Each checked line makes the next draft better.",
    "ds-workbench my-project",
    WorkbenchSettings,
    _run,
    positional="folder",
)


def main() -> int:
    return COMMAND.run()
