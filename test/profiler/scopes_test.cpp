// The definitions of a row's figures, on small programs.
#include <thread>

#include "profiling.h"

using namespace opmem;
using namespace opmem::testing;
using c10_mem::DataPtr;

TEST_CASE("a parent that frees its child's block nets zero, and peaks at the block") {
  const Report report = measure([] {
    OPMEM_RECORD_FUNCTION("outer");
    const DataPtr block = [] {
      OPMEM_RECORD_FUNCTION("child");
      return allocate(4 * kMiB);
    }();
  });
  CHECK_THAT(report, Allocates(4 * kMiB).in("outer") && Frees(4 * kMiB).in("outer") &&
                         Nets(0).in("outer") && PeaksAt(4 * kMiB).in("outer"));
  CHECK(row(report, "outer").self_cpu_memory_usage == -4 * kMiB);
}

TEST_CASE("scratch space counts in the peak and not in the net") {
  DataPtr result;
  const Report report = measure([&] {
    OPMEM_RECORD_FUNCTION("op");
    const DataPtr scratch = allocate(16 * kMiB);
    result = allocate(4 * kMiB);
  });
  CHECK_THAT(report, Nets(4 * kMiB).in("op") && PeaksAt(20 * kMiB).in("op"));
}

TEST_CASE("peaks nest") {
  const Report report = measure([] {
    OPMEM_RECORD_FUNCTION("outer");
    const DataPtr held = allocate(8 * kMiB);
    for (const auto size : {2 * kMiB, 5 * kMiB}) {
      OPMEM_RECORD_FUNCTION("inner");
      allocate(size);
    }
  });
  CHECK_THAT(report, PeaksAt(5 * kMiB).in("inner") && PeaksAt(13 * kMiB).in("outer"));
  CHECK(report.peak().by("scope") == Breakdown{{"outer", 8 * kMiB}, {"inner", 5 * kMiB}});
}

TEST_CASE("a free outside any scope goes to [memory]") {
  const Report report = measure([] {
    DataPtr block;
    OPMEM_RECORD_FUNCTION("make");
    block = allocate(3 * kMiB);
  });
  CHECK_THAT(report, Nets(3 * kMiB).in("make") && Nets(-3 * kMiB).in("[memory]"));
  CHECK(report.live().bytes == 0);
}

TEST_CASE("freeing an older block counts if its size is known, and warns if not") {
  DataPtr old = allocate(2 * kMiB);
  Profiler profiler;
  old.reset();
  const DataPtr fresh = allocate(kMiB);
  CHECK_THAT(profiler.report(), Frees(2 * kMiB) && PeaksAt(kMiB));
  CHECK(profiler.report().warnings().empty());
  c10_mem::report_free({.address = address(0x10)});
  CHECK_THAT(profiler.stop(), Frees(2 * kMiB) && PeaksAt(kMiB));
  CHECK(warning_kinds(profiler.stop()) == Texts{"unknown_free"});
}

TEST_CASE("other threads count, unless the profile is of this one") {
  Profiler all;
  Profiler mine({.threads = Threads::kThis});
  DataPtr handed_over = allocate(kMiB);
  DataPtr result;
  std::thread([&] {
    handed_over.reset();
    OPMEM_RECORD_FUNCTION("worker");
    result = allocate(6 * kMiB);
    allocate(100);
  }).join();
  CHECK_THAT(all.stop(), Nets(6 * kMiB).in("worker"));
  CHECK(mine.stop().key_averages().find("worker") == nullptr);
  CHECK_THAT(mine.stop(), Allocates(kMiB) && Frees(kMiB));
  CHECK(mine.stop().warnings().empty());
}

TEST_CASE("a scope whose only child has its name is one call") {
  const Report report = measure([] {
    OPMEM_RECORD_FUNCTION("to");
    OPMEM_RECORD_FUNCTION("to");
    OPMEM_RECORD_FUNCTION("copy");
    allocate(8);
  });
  CHECK(row(report, "to").count == 1);
  const Events events = report.events();
  REQUIRE(events.size() == 2);
  CHECK(events[1].parent == events[0].id);
}

TEST_CASE("a scope inside itself adds to its row's total once") {
  const Report report = measure([] {
    OPMEM_RECORD_FUNCTION("arange", {{1}});
    { OPMEM_RECORD_FUNCTION("empty"); }
    OPMEM_RECORD_FUNCTION("arange", {{2}});
    allocate(8000);
  });
  CHECK(row(report, "arange").count == 2);
  CHECK_THAT(report, Allocates(8000).in("arange"));
  const Rows by_shape = report.key_averages({.group_by_input_shape = true});
  CHECK(by_shape[0].cpu_memory_allocated == 8000);
  CHECK(by_shape[2].cpu_memory_allocated == 8000);
}

TEST_CASE("a block's op is the outermost operator inside the innermost user scope") {
  DataPtr block;
  const Report report = measure([&] {
    OPMEM_RECORD_OPERATOR("custom");
    OPMEM_RECORD_FUNCTION("forward");
    OPMEM_RECORD_OPERATOR("conv2d");
    OPMEM_RECORD_OPERATOR("empty");
    block = allocate(64);
  });
  CHECK(report.live().by("op") == Breakdown{{"conv2d", 64}});
  CHECK(report.live().by("scope") == Breakdown{{"forward", 64}});
}

TEST_CASE("without ops, operators' bytes go to the user's scope") {
  Profiler profiler({.ops = false});
  {
    OPMEM_RECORD_FUNCTION("forward");
    OPMEM_RECORD_OPERATOR("conv2d");
    allocate(64);
  }
  CHECK(profiler.stop().key_averages().size() == 1);
  CHECK_THAT(profiler.stop(), Allocates(64).in("forward"));
}

TEST_CASE("shapes are evaluated only if a profile wants them, and take many forms") {
  int evaluations = 0;
  const auto run = [&] {
    const std::vector<std::size_t> sizes = {4, 5};
    OPMEM_RECORD_FUNCTION("op", {{++evaluations, sizes[0]}, sizes, {}});
    const std::vector<std::vector<int>> all = {{7}, {8, 9}};
    OPMEM_RECORD_FUNCTION("ranges", all);
  };
  run();
  {
    const Profiler without_shapes;
    run();
  }
  CHECK(evaluations == 0);
  const Rows rows = measure(run).key_averages({.group_by_input_shape = true});
  CHECK(rows[0].input_shapes == Shapes{{1, 4}, {4, 5}, {}});
  CHECK(rows[1].input_shapes == Shapes{{7}, {8, 9}});
}

TEST_CASE("pool workers add bytes to a scope, and no calls, even after it has ended") {
  Profiler profiler({.threads = Threads::kThis});
  std::array<DataPtr, 2> blocks;
  const auto work = [&](const ScopeContext& context, int i) {
    const ScopeContextGuard guard(context);
    blocks[i] = allocate(1000);
  };
  ScopeContext context;
  {
    const Tag tag("batch");
    OPMEM_RECORD_FUNCTION("step");
    OPMEM_RECORD_FUNCTION("parallel_for");
    context = ScopeContext::current();
    std::thread(work, context, 0).join();
  }
  std::thread(work, context, 1).join();
  const Report report = profiler.stop();
  CHECK(row(report, "parallel_for").count == 1);
  CHECK(row(report, "parallel_for").self_cpu_memory_usage == 2000);
  CHECK_THAT(report, PeaksAt(2000).in("step"));
  CHECK(report.live().by("tag") == Breakdown{{"batch", 2000}});
}

TEST_CASE("a scope counts only in profiles that were running when it began") {
  RecordFunction before("before");
  Profiler first;
  RecordFunction straddling("straddling");
  const DataPtr block = allocate(100);
  CHECK_THAT(first.stop(), Nets(100).in("straddling"));

  Profiler second;
  const RecordFunction inner("inner");
  straddling.end();
  before.end();
  allocate(7);
  CHECK(second.stop().key_averages().size() == 1);
  CHECK_THAT(second.stop(), Allocates(7).in("inner"));
}

TEST_CASE("a scope may end on another thread") {
  Profiler profiler;
  RecordFunction scope("async");
  const DataPtr inside = allocate(10);
  std::thread([&] { scope.end(); }).join();
  const DataPtr outside = allocate(5);
  CHECK_THAT(profiler.stop(), Nets(10).in("async") && Nets(5).in("[memory]"));
}

TEST_CASE("scopes that overlap count each byte once, with a warning") {
  Profiler profiler;
  RecordFunction first("task");
  allocate(1);
  RecordFunction second("task");
  allocate(10);
  first.end();
  allocate(100);
  second.end();
  CHECK_THAT(profiler.stop(), Allocates(111).in("task"));
  CHECK(row(profiler.stop(), "task").count == 2);
  CHECK(warning_kinds(profiler.stop()) == Texts{"overlapping_scopes"});
}

TEST_CASE("a tag that has closed leaves the paths of those that overlap it") {
  Profiler profiler;
  std::array<std::optional<Tag>, 2> handlers;
  std::vector<DataPtr> blocks;
  handlers[1].emplace("req");
  for (std::size_t i = 0; i < 20'000; ++i) {
    handlers[i % 2].emplace("req");
    handlers[1 - i % 2].reset();
    blocks.push_back(allocate(1));
  }
  CHECK(profiler.stop().live().by("tag") == Breakdown{{"req", 20'000}});
  CHECK(profiler.stop().warnings().empty());
}

TEST_CASE("a tag's role and its replacing of others end with it") {
  Profiler profiler;
  const Tag model("model");
  std::optional<Tag> io(std::in_place, "io", TagOptions{.role = Role::kInput, .replace = true});
  const Tag batch("batch");
  const DataPtr during = allocate(20);
  io.reset();
  const DataPtr after = allocate(1);
  CHECK(profiler.stop().live().by("tag") == Breakdown{{"io:batch", 20}, {"model:batch", 1}});
  CHECK(profiler.stop().live().by("role") == Breakdown{{"input", 20}, {"other", 1}});
}

TEST_CASE("misuse gets a warning, and the other figures stay right") {
  Profiler profiler;
  std::string expected;
  c10_mem::report_alloc({address(0x100), 8});
  c10_mem::report_free({address(0x100), 8});
  SECTION("a double free") {
    c10_mem::report_free({address(0x100), 8});
    expected = "double_free";
  }
  SECTION("a scope ended twice") {
    RecordFunction scope("twice");
    scope.end();
    scope.end();
    expected = "scope_ended_twice";
  }
  SECTION("a negative size") {
    c10_mem::report_alloc({address(0x200), static_cast<std::size_t>(-1)});
    expected = "bad_size";
  }
  CHECK(warning_kinds(profiler.stop()) == Texts{expected});
  CHECK_THAT(profiler.stop(), Allocates(8) && Frees(8));
}

TEST_CASE("a block at a live address replaces the old one, with a warning") {
  const Report report = measure([] {
    c10_mem::report_alloc({address(0x100), 8});
    c10_mem::report_alloc({address(0x100), 5});
  });
  CHECK(report.live().bytes == 5);
  CHECK(warning_kinds(report) == Texts{"missed_free"});
}

TEST_CASE("profiles nest up to the stated limit") {
  std::vector<Profiler> profilers(kMaxProfiles);
  CHECK_THROWS_WITH(Profiler(), containing("at most 8"));
  allocate(16);
  for (Profiler& profiler : profilers) CHECK_THAT(profiler.stop(), Allocates(16));
}

TEST_CASE("times are in microseconds, and self time leaves out children") {
  const Report report = measure([] {
    OPMEM_RECORD_FUNCTION("outer");
    OPMEM_RECORD_FUNCTION("sleep");
    std::this_thread::sleep_for(
        std::chrono::milliseconds(30));  // Longer than a record's delay holds.
  });
  const Events events = report.events();
  CHECK(events[1].cpu_time_total >= 29'000);
  CHECK(std::abs(events[0].cpu_time_total - events[0].self_cpu_time_total -
                 events[1].cpu_time_total) < 0.01);
}

TEST_CASE("a matcher that fails says what it found, beside the table") {
  const Report report = measure([] {
    OPMEM_RECORD_FUNCTION("op");
    allocate(2048);
  });
  const BytesMatcher matcher = PeaksAtMost(1000).in("op");
  CHECK_FALSE(matcher.match(report));
  CHECK(matcher.describe() == "peaks at most 1000 bytes on cpu in 'op' (it is 2048)");
  CHECK_FALSE(Nets(0).in("absent").match(report));
  CHECK_THAT(Catch::Detail::stringify(report), containing("CPU Peak") && containing("2.00 KB"));
}
