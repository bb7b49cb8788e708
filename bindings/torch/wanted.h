// How many running profiles want each thing. Relaxed: each profile checks its own options again.
#pragma once

#include <atomic>

namespace opmem::torch_adapter {

inline constinit std::atomic<int> wanting_links{0};
inline constinit std::atomic<int> wanting_roles{0};
inline constinit std::atomic<int> wanting_tensors{0};

inline bool is_wanted(const std::atomic<int>& count) {
  return count.load(std::memory_order_relaxed) > 0;
}

}  // namespace opmem::torch_adapter
