"""This machine: its cores, a server's port, and the admin token that local clients find."""

import os
import socket
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import quote

from platformdirs import user_state_path

from tilescore.errors import InvalidInput

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000


class PortTaken(InvalidInput):
    """The address cannot be listened on."""


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def listen(host: str, port: int) -> socket.socket:
    """A server's socket; port 0 is any free one. Open it first, so that early clients wait."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise PortTaken(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port or --host."
        ) from None


def is_loopback(host: str) -> bool:
    """Whether the host is this machine, which a proxy for the internet cannot reach."""
    return host in (DEFAULT_HOST, "localhost", "::1")


def token_file(url: str) -> Path:
    """Where the token for the server at `url` is kept, so that no other server is sent it."""
    address = url.rstrip("/").replace("//localhost:", f"//{DEFAULT_HOST}:")
    return user_state_path("tilescore") / "tokens" / quote(address, safe="")


def save_secret(path: Path, secret: str) -> None:
    """Write a file that only its owner can ever read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(secret + "\n")
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)


def read_secret(path: Path) -> str | None:
    """What `save_secret` wrote, or None."""
    return path.read_text().strip() if path.is_file() else None
