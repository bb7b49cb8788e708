"""Turns what goes wrong in our own code into a warning."""

from __future__ import annotations

from opmem import _core
from opmem._signals import came_from_handler


class UnsupportedDeviceError(Exception):
    pass


class _Unobtrusively:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception) or came_from_handler(error):
            return False
        if isinstance(error, UnsupportedDeviceError):
            _core.warn("unsupported_device", str(error))
        else:
            _core.warn("adapter_failed", f"some of JAX's memory is left out: {error!r}")
        return True


unobtrusively = _Unobtrusively()
