#include <c10_mem/allocator_registry.h>
#include <c10_mem/cpu_allocator.h>
#include <c10_mem/memory_resource.h>
#include <c10_mem/stl_allocator.h>
#include <c10_mem/wrapped_allocator.h>

#include <cstdlib>
#include <list>
#include <thread>

#include "catch.h"
#include "listener.h"

using namespace c10_mem;

namespace {

WrappedAllocator wrapped_malloc(Device device = kCPU) {
  return {device, [](const Request& request) { return std::malloc(request.size); },
          [](void* address, std::size_t) { std::free(address); }};
}

std::uintptr_t misalignment(const void* address, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(address) % alignment;
}

}  // namespace

TEST_CASE("devices are spelled as in PyTorch") {
  CHECK(Device::parse("cpu") == kCPU);
  CHECK(Device::parse("cuda") == Device::cuda(0));
  CHECK(Device::parse("cuda:12").str() == "cuda:12");
  for (const char* bad :
       {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:255", "cuda:99999999999"}) {
    CHECK_THROWS_WITH(Device::parse(bad), containing("unknown device"));
  }
}

TEST_CASE("the CPU allocator aligns to 64 bytes, or more if asked") {
  CHECK(misalignment(cpu_allocator().allocate(1).get(), 64) == 0);
  CHECK(misalignment(cpu_allocator().allocate({.size = 1, .alignment = 4096}).get(), 4096) == 0);
}

TEST_CASE("an allocator keeps statistics with no listener") {
  WrappedAllocator allocator = wrapped_malloc();
  DataPtr first = allocator.allocate(100);
  DataPtr second = allocator.allocate(50);
  first = std::move(second);
  const Statistics statistics = allocator.statistics();
  CHECK(statistics.in_use == 50);
  CHECK(statistics.peak == 150);
  CHECK(statistics.allocations == 2);
  CHECK(statistics.frees == 1);
}

TEST_CASE("a user's listener hears its own thread, and a process-wide one hears all") {
  Listener local;
  Listener everywhere;
  add_process_hook(everywhere);
  {
    const ThreadHookGuard guard(local);
    cpu_allocator().allocate(10);
    std::thread([] { cpu_allocator().allocate(20); }).join();
  }
  remove_process_hook(everywhere);
  cpu_allocator().allocate(30);
  CHECK(local.changes == Changes{10, -10});
  CHECK(everywhere.changes == Changes{10, -10, 20, -20});
  CHECK_FALSE(is_reporting());
}

TEST_CASE("what a listener allocates does not come back to it") {
  struct Allocating : Listener {
    void on_alloc(const AllocEvent& event) noexcept override {
      Listener::on_alloc(event);
      cpu_allocator().allocate(7);
    }
  } listener;
  const ThreadHookGuard guard(listener);
  cpu_allocator().allocate(10);
  CHECK(listener.changes == Changes{10, -10});
}

TEST_CASE("one process-wide listener too many is refused") {
  std::array<Listener, kMaxProcessHooks + 1> listeners;
  for (std::size_t i = 0; i < kMaxProcessHooks; ++i) add_process_hook(listeners[i]);
  CHECK_THROWS_AS(add_process_hook(listeners.back()), std::length_error);
  for (Listener& listener : listeners) remove_process_hook(listener);
}

TEST_CASE("requests that cannot be right are refused, and nothing is reported") {
  Listener listener;
  const ThreadHookGuard guard(listener);
  CHECK_THROWS_WITH(cpu_allocator().allocate(static_cast<std::size_t>(-5)), containing("-5 bytes"));
  CHECK_THROWS_WITH(cpu_allocator().allocate({8, 24}), containing("power of two"));
  CHECK_FALSE(cpu_allocator().allocate(0));

  alignas(64) std::array<char, 64> arena{};
  WrappedAllocator odd(
      kCPU, [&](const Request&) { return &arena[1]; }, [](void*, std::size_t) {});
  CHECK_THROWS_WITH(odd.allocate({8, 16}), containing("cannot align"));
  CHECK(listener.changes.empty());
}

TEST_CASE("running out of memory is reported once and thrown") {
  WrappedAllocator empty(
      Device::cuda(1), [](const Request&) { return nullptr; }, [](void*, std::size_t) {});
  Listener listener;
  const ThreadHookGuard guard(listener);
  CHECK_THROWS_WITH(empty.allocate(64), containing("out of memory on cuda:1: asked for 64 bytes"));
  CHECK(listener.failures == Changes{64});
}

TEST_CASE("the registry has one allocator for each device") {
  WrappedAllocator allocator = wrapped_malloc(Device::cuda(2));
  CHECK(&get_allocator(kCPU) == &cpu_allocator());
  set_allocator(allocator);
  CHECK(get_allocator(Device::cuda(2)).allocate(8).device() == Device::cuda(2));
  reset_allocator(Device::cuda(2));
  CHECK_THROWS_WITH(get_allocator(Device::cuda(2)), containing("set_allocator"));
}

TEST_CASE("standard and pmr containers draw on an allocator") {
  WrappedAllocator allocator = wrapped_malloc();
  {
    const std::vector<double, StlAllocator<double>> numbers(100, StlAllocator<double>(allocator));
    CHECK(allocator.statistics().in_use == 800);
    MemoryResource resource(allocator);
    const std::pmr::vector<std::int32_t> more(50, &resource);
    CHECK(allocator.statistics().in_use == 1000);
    const std::list<int, StlAllocator<int>> nodes(3, StlAllocator<int>(allocator));
    CHECK(allocator.statistics().allocations == 5);
  }
  CHECK(allocator.statistics().in_use == 0);
}

TEST_CASE("a raw block freed twice is freed once") {
  void* const block = cpu_allocator().raw_allocate({.size = 8});
  CHECK(cpu_allocator().raw_deallocate(block));
  CHECK_FALSE(cpu_allocator().raw_deallocate(block));
}
