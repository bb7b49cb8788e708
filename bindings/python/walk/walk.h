// Walks Python's objects, and tells the running profiles what holds each block.
#pragma once

#include <Python.h>

namespace opmem::walk {

/// Walks now. It needs the GIL, keeps it, and runs no Python code. `passing` is null, or an
/// exception that is leaving the profiled code: see Roots.
void walk_now(bool every_profile, PyObject* passing) noexcept;

/// From now on a profile may ask for a walk, which comes at Python's next chance; or no longer.
void take_requests(bool take) noexcept;

/// Makes the walk that was asked for, if there is one.
void walk_if_asked() noexcept;

/// The JAX adapter's table of arrays: see `Arrays._held`.
void set_jax_arrays(PyObject* table);

}  // namespace opmem::walk
