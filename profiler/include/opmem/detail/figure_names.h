// The fields of Figures by name, for sort keys, exports and bindings. Private.
#pragma once

#include <opmem/rows.h>

namespace opmem::detail {

/// Calls `visit(name, pointer to member)` for each field.
template <class Visit>
void for_each_figure(Visit&& visit) {
  visit("cpu_time_total", &Figures::cpu_time_total);
  visit("self_cpu_time_total", &Figures::self_cpu_time_total);
  visit("cpu_memory_usage", &Figures::cpu_memory_usage);
  visit("self_cpu_memory_usage", &Figures::self_cpu_memory_usage);
  visit("cpu_memory_allocated", &Figures::cpu_memory_allocated);
  visit("cpu_memory_freed", &Figures::cpu_memory_freed);
  visit("cpu_memory_peak", &Figures::cpu_memory_peak);
  visit("device_memory_usage", &Figures::device_memory_usage);
  visit("self_device_memory_usage", &Figures::self_device_memory_usage);
  visit("device_memory_allocated", &Figures::device_memory_allocated);
  visit("device_memory_freed", &Figures::device_memory_freed);
  visit("device_memory_peak", &Figures::device_memory_peak);
}

}  // namespace opmem::detail
