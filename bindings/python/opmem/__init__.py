"""A memory profiler for tensor programs: exact to the byte, and cheap enough to leave on."""

from opmem import jax, testing
from opmem._core import Error
from opmem._marks import name_block, record_function, report_alloc, report_free, step, tag
from opmem._profile import profile
from opmem._results import Results, load

__all__ = [
    "Error",
    "Results",
    "jax",
    "load",
    "name_block",
    "profile",
    "record_function",
    "report_alloc",
    "report_free",
    "step",
    "tag",
    "testing",
]
