"""The dashboard's URL prefix and allowed WebSocket origins. Bokeh refuses connections from any other origin."""

from __future__ import annotations

import re
import socket
from urllib.parse import quote

import psutil

from dask_ballast.store.errors import BallastError

LOOPBACK = "127.0.0.1"
EVERYWHERE = ("0.0.0.0", "::", "")


def prefix(given: str) -> str:
    """Normalise ``--prefix`` to the form in a request: URL-quoted, with a leading slash and no trailing one."""
    if re.search(r"[?#\\]|//", given):
        raise BallastError(f"--prefix: cannot read {given!r}; give a path, such as /user/NAME/proxy/8790/")
    return f"/{quote(path, safe='/%@+~:,=')}" if (path := given.strip("/")) else ""


def origin(given: str) -> str:
    """Turn ``--allow-origin``, a host or a full URL, into an entry of Bokeh's allowlist."""
    if not (found := re.fullmatch(r"(?:https?://)?([\w.*-]+|\[[\da-f:]+\])(:\d+|:\*)?(?:/.*)?", given.lower())):
        raise BallastError(f"--allow-origin: cannot read {given!r}; give a host, such as hub.example.org")
    # A browser omits ports 80 and 443 from Origin, and Bokeh treats a missing port as 80.
    return f"{found[1]}{':80' if found[2] == ':443' else found[2] or ':80'}"


def own_origins(host: str, port: int) -> list[str]:
    names = {host}
    if host in EVERYWHERE:
        names |= {socket.gethostname(), socket.gethostname().partition(".")[0], socket.getfqdn()}
        families = (socket.AF_INET, socket.AF_INET6)
        names |= {each.address for nic in psutil.net_if_addrs().values() for each in nic if each.family in families}
    # An SSH tunnel may use any local port.
    return ["localhost:*", f"{LOOPBACK}:*", *(f"{bracketed(name).lower()}:{port}" for name in names if name)]


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
