// Walks Python's objects, and tells the running profiles what holds each block.
#pragma once

#include <Python.h>

namespace opmem::walk {

/// Walks now. It needs the GIL, keeps it, and runs no Python code. `exception` is null, or an
/// exception that is leaving the profiled code: see Roots.
void walk_now(bool every_profile, PyObject* exception) noexcept;

/// Enables or disables requests for a walk. A requested walk runs as soon as Python allows.
void take_requests(bool take) noexcept;

/// Makes the walk that was asked for, if there is one.
void walk_if_asked() noexcept;

/// The JAX adapter's table of arrays: see `Arrays._held`.
void set_jax_arrays(PyObject* table);

}  // namespace opmem::walk
