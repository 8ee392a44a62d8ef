"""Keeps other web sites from calling the server through a visitor's browser.

A site can do so openly, which its `Origin` shows. Or it can point its own name at this machine
(DNS rebinding) and pass for the same origin, which only that name in `Host` shows.
"""

import ipaddress
import re
import socket
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from deepspeech_pt.serving.settings import Access

# What public DNS never resolves, so that no web site can have it.
_PRIVATE_NAME = re.compile(r"[^.]+|.+\.(local|localhost|internal|home\.arpa)")


class SiteCheck:
    def __init__(self, access: Access) -> None:
        self._origins, self._is_local = access.origins, access.is_local
        machine = socket.gethostname()
        listed = (entry.rpartition("://")[2] for entry in access.origins + access.names)
        own = ["localhost", "host.docker.internal", machine, f"{machine}.local", access.host]
        self._names = set(map(_name_in, [*own, *listed]))

    def __call__(self, client: HTTPConnection) -> None:
        origin, host = client.headers.get("origin"), client.headers.get("host", "").lower()
        if origin is not None:
            if origin.lower() in self._origins:
                return
            address = "{}:{}".format(*client.scope["server"])
            if origin.lower() not in (f"http://{host}", f"https://{host}", f"http://{address}"):
                message = f"If this caller is yours, add --allowed_origins {origin[:200]}"
                raise HTTPException(403, f"Other sites and apps may not call the server. {message}")
        if (name := _name_in(host)) and not self._answers_to(name, _is_program(client)):
            message = f"If that is its name, add --allowed_origins {name[:200]}"
            raise HTTPException(403, f"The server was called by a name that it lacks. {message}")

    def _answers_to(self, name: str, is_program: bool) -> bool:
        """A neighbour on the network can claim a private name, but not reach a loopback address."""
        if name in self._names or _is_address(name):
            return True
        if _PRIVATE_NAME.fullmatch(name):
            return is_program or not self._is_local
        return is_program and not self._is_local


def _is_program(client: HTTPConnection) -> bool:
    """A browser sends `Origin` with every POST and WebSocket, and so does websocket-client.

    But a page cannot remove the `User-Agent` of a WebSocket, and websocket-client has none.
    """
    is_socket = client.scope["type"] == "websocket"
    return "origin" not in client.headers or (is_socket and "user-agent" not in client.headers)


def _name_in(host: str) -> str:
    return re.sub(r":\d*$", "", host.lower()).strip("[]").removesuffix(".")


def _is_address(name: str) -> bool:
    with suppress(ValueError):
        ipaddress.ip_address(name)
        return True
    return False
