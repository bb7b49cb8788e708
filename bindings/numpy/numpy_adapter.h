#pragma once

#include <Python.h>

#include <span>

namespace opmem::numpy_adapter {

/// Makes every profile see NumPy's arrays. Needs the GIL, and NumPy imported. On failure it returns
/// false with a Python error set.
bool attach();

/// Whether the calling context allocates arrays through the handler that we watch. Needs the GIL.
bool is_default_handler_current();

/// False for any class before `attach`.
bool is_array(PyTypeObject* type);

struct ArrayParts {
  const void* block = nullptr;  ///< Where the array at the end of its bases begins.
  std::size_t used = 0;         ///< What a copy of it would take.
  PyObject* base = nullptr;
  std::span<PyObject* const> objects = {};  ///< Its elements, if it owns any that are objects.
};
ArrayParts parts_of(PyObject* array);

}  // namespace opmem::numpy_adapter
