#pragma once

#include <c10_mem/memory_reporting_info.h>

#include <vector>

using Changes = std::vector<std::int64_t>;

/// Keeps what it hears, as signed sizes.
struct Listener : c10_mem::MemoryReportingInfo {
  void on_alloc(const c10_mem::AllocEvent& event) noexcept override {
    changes.push_back(static_cast<std::int64_t>(event.size));
    last_alloc = event;
  }
  void on_free(const c10_mem::FreeEvent& event) noexcept override {
    changes.push_back(-static_cast<std::int64_t>(event.size));
  }
  void on_pool(const c10_mem::PoolEvent& event) noexcept override {
    if (event.segment_change != 0) segments.push_back(event.segment_change);
  }
  void on_out_of_memory(const c10_mem::OutOfMemoryEvent& event) noexcept override {
    failures.push_back(static_cast<std::int64_t>(event.requested));
  }

  Changes changes;
  Changes segments;
  Changes failures;
  c10_mem::AllocEvent last_alloc;
};
