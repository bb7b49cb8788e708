// Which of a report's devices a user means. Private.
#pragma once

#include <opmem/report.h>

namespace opmem::detail {

/// The accelerator with the highest peak, else the CPU. One that never held a block is idle.
OPMEM_API c10_mem::Device main_device(const Report& report);

/// As Device::parse, but rejects a type that is neither well known nor in the report, as a likely
/// typo.
OPMEM_API c10_mem::Device device_in(const Report& report, std::string_view name);

/// Whether `key_averages` can leave out every accelerator but this one.
OPMEM_API bool has_rows_of(const Report& report, c10_mem::Device device);

}  // namespace opmem::detail
