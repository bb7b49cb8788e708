// Arrays whose memory came with a `bytes` or a `bytearray`, and so not from NumPy's handler: large
// unpickled ones, and those of `frombuffer(file.read())`.
#pragma once

#include <Python.h>

namespace opmem::numpy_adapter {

/// Looks up what `watch_adoptions` changes. Call it once, with the GIL. False, with no error set,
/// if this NumPy is laid out otherwise.
bool prepare_adoptions(PyTypeObject* array_type);

/// Starts or stops reporting such arrays. Needs no GIL.
void watch_adoptions(bool is_on);

}  // namespace opmem::numpy_adapter
