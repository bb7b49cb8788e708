#pragma once

namespace opmem::numpy_adapter {

/// Makes every profile see NumPy's arrays. Needs the GIL, and NumPy imported. On failure it returns
/// false with a Python error set.
bool attach();

/// Whether the calling context allocates arrays through the handler that we watch. Needs the GIL.
bool is_default_handler_current();

}  // namespace opmem::numpy_adapter
