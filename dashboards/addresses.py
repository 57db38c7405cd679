"""Under which addresses the dashboard may be opened. A page of any other site gets no data."""

from __future__ import annotations

import re
import socket
from urllib.parse import quote

import psutil

from dask_ballast.store.errors import BallastError

LOOPBACK = "127.0.0.1"
EVERYWHERE = ("0.0.0.0", "::", "")


def prefix(given: str) -> str:
    """As a browser sends it: with a slash before it and none after, or empty."""
    if re.search(r"[?#\\]|//", given):
        raise BallastError(f"--prefix: cannot read {given!r}; give a path, such as /user/NAME/proxy/8790/")
    return f"/{quote(path, safe='/%@+~:,=')}" if (path := given.strip("/")) else ""


def origin(given: str) -> str:
    """From a host, or from an address that was copied from the browser."""
    if not (found := re.fullmatch(r"(?:https?://)?([\w.*-]+|\[[\da-f:]+\])(:\d+|:\*)?(?:/.*)?", given.lower())):
        raise BallastError(f"--allow-origin: cannot read {given!r}; give a host, such as hub.example.org")
    # A browser leaves out the usual ports, and Bokeh then takes it for 80.
    return f"{found[1]}{':80' if found[2] == ':443' else found[2] or ':80'}"


def own_origins(host: str, port: int) -> list[str]:
    names = {host}
    if host in EVERYWHERE:
        names |= {socket.gethostname(), socket.gethostname().partition(".")[0], socket.getfqdn()}
        families = (socket.AF_INET, socket.AF_INET6)
        names |= {each.address for card in psutil.net_if_addrs().values() for each in card if each.family in families}
    # Any local port, for tunnels.
    return ["localhost:*", f"{LOOPBACK}:*", *(f"{bracketed(name).lower()}:{port}" for name in names if name)]


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
