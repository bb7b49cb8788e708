// A listener with only c10_mem linked.
#include <c10_mem/cpu_allocator.h>
#include <c10_mem/memory_reporting_info.h>

#include <iostream>

int main() {  // NOLINT(bugprone-exception-escape)
  struct Printer : c10_mem::MemoryReportingInfo {
    void on_alloc(const c10_mem::AllocEvent& event) noexcept override {
      std::cout << '+' << event.size;
    }
    void on_free(const c10_mem::FreeEvent& event) noexcept override {
      std::cout << '-' << event.size;
    }
  } printer;
  const c10_mem::ThreadHookGuard guard(printer);
  c10_mem::cpu_allocator().allocate(24);
}
