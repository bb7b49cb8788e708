// Arenas: ranges that are freed at once, and blocks that lie in a reported slab.
#include <c10_mem/wrapped_allocator.h>

#include "profiling.h"

using namespace opmem;
using namespace opmem::testing;

namespace {

c10_mem::WrappedAllocator bump_allocator(const c10_mem::DataPtr& slab) {
  return {c10_mem::kCPU,
          [next = static_cast<char*>(slab.get())](const c10_mem::Request& request) mutable {
            return std::exchange(next, next + request.size);
          },
          [](void* /*address*/, std::size_t /*size*/) {}};
}

}  // namespace

TEST_CASE("an arena frees its blocks as a range, and a free of the wrong size is a warning") {
  const bool as_range = GENERATE(true, false);
  Profiler profiler;
  c10_mem::report_alloc({address(0x900), 1});  // Beside the arena.
  for (std::size_t size = 10; size <= 100; size += 10) {
    OPMEM_RECORD_FUNCTION("request");
    for (std::size_t i = 0; i < 4; ++i) c10_mem::report_alloc({address(0x1000 + i * size), size});
    as_range ? c10_mem::report_free_range({address(0x1000), 4 * size})
             : c10_mem::report_free({address(0x1000), 4 * size});
  }
  const Report report = profiler.stop();
  if (as_range) {
    CHECK_THAT(report,
               PeaksAt(401) && Nets(1) && Nets(0).in("request") && Frees(2200).in("request"));
    CHECK(warning_kinds(report).empty());
  } else {
    CHECK(warning_kinds(report).back() == "wrong_size_free");
  }
}

TEST_CASE("blocks that are cut from a reported slab count once, and under their own op") {
  Profiler profiler;
  RecordFunction all("all");
  const c10_mem::DataPtr slab = allocate(8000);
  c10_mem::WrappedAllocator arena = bump_allocator(slab);
  c10_mem::DataPtr piece;
  {
    OPMEM_RECORD_OPERATOR("matmul");
    piece = arena.allocate(6000);
    arena.allocate(500);
  }
  all.end();
  CHECK(profiler.report().live().by("op") == Breakdown{{"matmul", 6000}, {"all", 2000}});
  piece.reset();
  const Report report = profiler.stop();
  CHECK_THAT(report,
             PeaksAt(8000) && Nets(8000) && PeaksAt(8000).in("all") && PeaksAt(6500).in("matmul"));
  CHECK(row(report, "all").self_cpu_memory_usage == 2000);
  CHECK(report.live().by("op") == Breakdown{{"all", 8000}});
  CHECK(report.peak().bytes == 8000);
  CHECK(warning_kinds(report).empty());
}

TEST_CASE("a past peak keeps a slab's blocks after the arena is reset and the slab is freed") {
  Profiler profiler;
  c10_mem::DataPtr slab = allocate(8000);
  const auto* const start = static_cast<const char*>(slab.get());
  {
    OPMEM_RECORD_OPERATOR("cut");
    c10_mem::report_alloc({.address = start, .size = 1000, .nested = true});
    c10_mem::report_alloc({.address = start + 1000, .size = 3000, .nested = true});
  }
  allocate(1);
  c10_mem::report_free_range({start, 8000});
  CHECK(profiler.report().live().by("op") == Breakdown{{"[memory]", 8000}});
  c10_mem::report_alloc({.address = start, .size = 10, .nested = true});
  slab.reset();
  c10_mem::report_free({start + 5000});
  const Report report = profiler.stop();
  CHECK(report.peak().by("op") == Breakdown{{"[memory]", 4001}, {"cut", 4000}});
}

TEST_CASE("blocks from a slab that is older than the profile count as any others") {
  const c10_mem::DataPtr slab = allocate(8000);
  c10_mem::WrappedAllocator arena = bump_allocator(slab);
  CHECK_THAT(measure([&] { arena.allocate(6000); }), PeaksAt(6000) && Nets(0));
}

TEST_CASE("a slab is freed with its blocks, even if the first has the slab's address") {
  const std::size_t first_size = GENERATE(1024, 4096);
  const std::size_t free_size = GENERATE(0, 4096);
  const std::uintptr_t stride = GENERATE(0, 0x2000);
  const Report report = measure([&] {
    for (std::uintptr_t turn = 0; turn < 10; ++turn) {
      const std::uintptr_t slab = 0x1000 + turn * stride;
      OPMEM_RECORD_FUNCTION("request");
      c10_mem::report_alloc({address(slab), 4096});
      for (std::uintptr_t offset = 0; offset < 2048; offset += first_size)
        c10_mem::report_alloc(
            {.address = address(slab + offset), .size = first_size, .nested = true});
      OPMEM_RECORD_FUNCTION("release");
      c10_mem::report_free({address(slab), free_size});
    }
  });
  CHECK_THAT(report, PeaksAt(4096) && Nets(0) && Frees(40960));
  CHECK_THAT(report, Nets(0).in("request") && PeaksAt(4096).in("request"));
  CHECK(report.live().blocks.empty());
  CHECK(warning_kinds(report).empty());
}

TEST_CASE("a slab stays while its blocks are freed one by one, in either order") {
  const std::size_t size = GENERATE(0, 1024);
  const std::uintptr_t first = GENERATE(0, 1024);
  Profiler profiler;
  c10_mem::report_alloc({address(0x1000), 4096});
  for (const std::uintptr_t offset : {0, 1024})
    c10_mem::report_alloc({.address = address(0x1000 + offset), .size = 1024, .nested = true});
  c10_mem::report_free({address(0x1000 + first), size});
  c10_mem::report_free({address(0x1000 + 1024 - first), size});
  allocate(4);
  CHECK_THAT(profiler.report(), PeaksAt(4100) && Nets(4096));
  c10_mem::report_free({address(0x1000)});
  const Report report = profiler.stop();
  CHECK_THAT(report, Nets(0));
  CHECK(warning_kinds(report).empty());
}

TEST_CASE("an allocator's block that fills its slab is freed alone") {
  Profiler profiler;
  const c10_mem::DataPtr slab = allocate(8000);
  bump_allocator(slab).allocate(8000);
  allocate(1);
  CHECK_THAT(profiler.stop(), PeaksAt(8001) && Nets(8000));
}
