// The process-wide listener that turns allocators' reports into records.
#pragma once

namespace opmem::record {

void add_memory_hook();
void remove_memory_hook() noexcept;

}  // namespace opmem::record
