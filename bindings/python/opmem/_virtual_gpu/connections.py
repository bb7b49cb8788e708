"""Tells the sandbox, which sees only addresses, the host and the line of a refused connection."""

from __future__ import annotations

import errno
import functools
import sys
from collections.abc import Callable
from typing import Any

from opmem import _sandbox
from opmem._import_watch import ImportWatch
from opmem._virtual_gpu import guesses

_REFUSED = errno.ENETUNREACH
_hosts: dict[str, str] = {}  # The name that each address was last looked up by.


def watch() -> None:
    if "socket" in sys.modules:
        _wrap_sockets("socket")
    else:
        ImportWatch(["socket"], _wrap_sockets)


def _wrap_sockets(name: str) -> None:
    module: Any = sys.modules[name]
    real = module.getaddrinfo

    @functools.wraps(real)
    def getaddrinfo(host: Any, *arguments: Any, **named: Any) -> Any:
        found = real(host, *arguments, **named)
        text = host.decode(errors="replace") if isinstance(host, bytes) else host or ""
        _hosts.update((address[0], text) for *_, address in found)
        return found

    module.getaddrinfo = getaddrinfo
    for method in ("connect", "connect_ex"):
        setattr(module.socket, method, _explaining(getattr(module.socket, method)))


def _explaining(real: Callable[[Any, Any], int | None]) -> Callable[[Any, Any], int | None]:
    @functools.wraps(real)
    def connect(socket: Any, address: Any, /) -> int | None:
        error = None
        try:
            error = real(socket, address)
            return error
        except OSError as failure:
            error = failure.errno
            raise
        finally:
            if error == _REFUSED:
                host = str(address[0]) if isinstance(address, tuple) else ""
                _sandbox.explain_refusal(_hosts.get(host, host), guesses.place())

    return connect
