// Tables, views, tags, growth and out-of-memory reports.
#include <c10_mem/caching_allocator.h>
#include <opmem/detail/adapter.h>

#include <random>

#include "findings/out_of_memory/failures.h"
#include "profiling.h"
#include "query/report_data.h"
#include "strings/strings.h"

using namespace opmem;
using namespace opmem::testing;
using c10_mem::CachingAllocator;
using c10_mem::DataPtr;

namespace {

Texts lines_of(const std::string& text) {
  Texts lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

// The growth of one site that holds `bytes_at(step)` at each step.
template <class Bytes>
std::vector<Growth> growth_of(int steps, Bytes bytes_at) {
  DataPtr held;
  Profiler profiler({.with_stack = true});
  for (int i = 1; i <= steps; ++i) {
    held.reset();
    OPMEM_RECORD_FUNCTION("site");
    held = allocate(bytes_at(i));
    step();
  }
  return profiler.stop().growth();
}

}  // namespace

TEST_CASE("sizes print in powers of 1,024") {
  CHECK(format_bytes(0) == "0 B");
  CHECK(format_bytes(-1023) == "-1023 B");
  CHECK(format_bytes(1024) == "1.00 KiB");
  CHECK(format_bytes(-20 * kMiB) == "-20.00 MiB");
  CHECK(format_bytes(2048 * kMiB * 1024) == "2048.00 GiB");
}

TEST_CASE("a table sorts, limits its rows, and ends with each device's peak") {
  Profiler profiler;
  for (const int size : {1, 3, 2}) {
    const RecordFunction scope("op" + std::to_string(size));
    c10_mem::report_alloc({address(size), static_cast<std::size_t>(size)});
  }
  CHECK_THAT(profiler.report().key_averages().table(), !containing("CUDA"));
  c10_mem::report_alloc({address(1), 2048, c10_mem::Device::cuda(1)});
  const Rows rows = profiler.stop().key_averages();

  const Texts lines = lines_of(rows.table({.sort_by = "cpu_memory_usage", .row_limit = 2}));
  REQUIRE(lines.size() == 9);
  CHECK_THAT(
      lines[1],
      containing(
          "CPU Mem  Self CPU Mem  CPU Peak  CUDA Mem  Self CUDA Mem  CUDA Peak  # of Calls"));
  CHECK(lines[3].starts_with("op3"));
  CHECK(lines[4].starts_with("op2"));
  CHECK(lines[7] == "Peak cpu memory: 6 B");
  CHECK(lines[8] == "Peak cuda:1 memory: 2.00 KB");
  CHECK(lines_of(rows.table({.sort_by = "self_cuda_memory_usage"}))[3].starts_with("[memory]"));
  CHECK_THROWS_WITH(rows.table({.sort_by = "size"}),
                    containing("'size'") && containing("cpu_memory_peak"));
}

TEST_CASE("control characters and invalid bytes are spelled out") {
  CHECK(report::printable("a\nb\x1b[31m\xff\u2028") == R"(a\nb\x1b[31m\xff\u2028)");
  CHECK(report::display_width("卷积") == 4);
  CHECK(report::display_width("e\u0301") == 1);
  CHECK(report::display_width("👩\u200d🔬") == 2);
  CHECK(report::clip("卷积卷积", 6) == "卷...");
}

TEST_CASE("tags append or replace, and a name given later holds at a past peak") {
  const Tag older("model");
  Profiler profiler;
  const Tag layer("layer", {.role = Role::kActivation});
  DataPtr weight = allocate(300);
  {
    const Tag own("io", {.replace = true});
    const DataPtr input = allocate(20);
    const int line = __LINE__ + 1;
    OPMEM_TAG_SCRATCH();
    allocate(1);
    name_block(weight, {"weight", Role::kParameter});
    weight.reset();
    const MemoryView peak = profiler.stop().peak();
    CHECK(peak.by("tag") == Breakdown{{"model:layer:weight", 300},
                                      {"io", 20},
                                      {"io:scratch@report_test.cpp:" + std::to_string(line), 1}});
    CHECK(peak.by("role") == Breakdown{{"parameter", 300}, {"other", 20}, {"temporary", 1}});
    CHECK_THROWS_WITH(peak.by("layer"), containing("use op, scope, module"));
  }
}

TEST_CASE("C++ scopes give blocks their line, and rows their stack") {
  Profiler profiler({.with_stack = true});
  const int line = __LINE__ + 1;
  OPMEM_RECORD_FUNCTION("op");
  const DataPtr block = allocate(8);
  const Report report = profiler.stop();
  CHECK(report.live().by("line") == Breakdown{{__FILE__ ":" + std::to_string(line), 8}});
  CHECK_THAT(
      report.key_averages({.group_by_stack_n = 1}).table(),
      containing("Source Location") && containing("report_test.cpp(" + std::to_string(line) + ")"));
}

TEST_CASE("the CSV has MXNet's columns, and no name becomes a formula") {
  const TemporaryFolder folder;
  CachingAllocator cache(c10_mem::cpu_allocator());
  Profiler profiler;
  const DataPtr untagged = cache.allocate(100);
  const Tag tag("=SUM(\"A1\")");
  const DataPtr tagged = cache.allocate(600);
  profiler.stop().export_to(folder / "blocks.csv");
  CHECK(lines_of(read_file(folder / "blocks.csv")) ==
        Texts{R"("Attribute Name","Requested Size","Device","Actual Size","Reuse?")",
              R"("<unk>:unknown","100","-1","512","0")",
              R"x("'=SUM(""A1"")","600","-1","1024","1")x"});
}

TEST_CASE("stacked pools count each byte once, and the lines add up") {
  CachingAllocator inner(c10_mem::cpu_allocator());
  inner.allocate(8 * kMiB);
  CachingAllocator outer(inner);
  const DataPtr older = outer.allocate(2048);
  Profiler profiler;
  const DataPtr block = outer.allocate(1000);
  const DataPtr direct = inner.allocate(2 * kMiB);
  const DataPtr unpooled = allocate(24);

  const Reconciliation lines = profiler.stop().live().reconciliation;
  CHECK(lines.requested == 1024 + 2 * kMiB);
  CHECK(lines.rounding == 24);
  CHECK(lines.allocated == lines.requested + lines.rounding);
  CHECK(lines.unseen == 2048);
  CHECK(lines.reserved == 8 * kMiB + 24);
  CHECK(lines.reserved + lines.untracked.value() == lines.system.value());
}

TEST_CASE("growth finds a leak, at its exact rate, however long the run") {
  const int steps = GENERATE(4, 10, 1000);
  const std::vector<Growth> sites = growth_of(steps, [](int i) { return 5000 + 100 * i; });
  REQUIRE(sites.size() == 1);
  CHECK(sites[0].bytes_per_step == 100);
  CHECK(sites[0].op == "site");
  CHECK_THAT(sites[0].line, containing("report_test.cpp:"));
  CHECK(growth_of(60, [](int i) { return 1 + 500 * (i / 5); }).at(0).bytes_per_step == 100);
}

TEST_CASE("growth is silent on warm-up, bounded caches, epochs and varying sizes") {
  CHECK(growth_of(10, [](int i) { return 100 * std::min(i, 3); }).empty());
  CHECK(growth_of(20, [](int i) { return 100 * std::min(i, 18); }).empty());
  CHECK(growth_of(500, [](int i) { return 100 * std::min(i, 400); }).empty());
  CHECK(growth_of(59, [](int i) { return 1 + 100 * (i % 10); }).empty());
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    CHECK(growth_of(30, [&](int) { return 1 + random() % 10'000; }).empty());
  }
}

TEST_CASE("an out-of-memory report tells live memory from fragmentation") {
  CachingAllocator cache(c10_mem::cpu_allocator(), {.limit = 12 * kMiB});
  Profiler profiler;
  cache.allocate(12 * kMiB);
  std::array<DataPtr, 3> parts;
  for (DataPtr& part : parts) {
    OPMEM_RECORD_FUNCTION("holder");
    part = cache.allocate(4 * kMiB);
  }
  const bool fragmented = GENERATE(false, true);
  if (fragmented) {
    parts[0].reset();
    parts[2].reset();
  }
  {
    OPMEM_RECORD_FUNCTION("greedy");
    CHECK_THROWS_AS(cache.allocate(6 * kMiB), c10_mem::OutOfMemory);
  }
  parts = {};

  const Report stopped = profiler.stop();
  const auto failures = report::failed_allocations(stopped.data().state);
  CHECK(failures.at(0).requested == 6 * kMiB);
  CHECK(failures.at(0).cause.kind ==
        (fragmented ? report::Cause::Kind::kFragmentation : report::Cause::Kind::kLiveMemory));

  const std::vector<OutOfMemoryReport> reports = stopped.out_of_memory();
  REQUIRE(reports.size() == 1);
  CHECK(reports[0].op == "greedy");
  CHECK(reports[0].held == (fragmented ? 4 : 12) * kMiB);
  CHECK(reports[0].fragmentation == fragmented);
  CHECK_THAT(reports[0].text, containing("asked for 6.00 MiB") && containing("holder") &&
                                  containing(fragmented ? "fragmentation" : "live memory"));
}

TEST_CASE("ever-new names and shapes meet a limit, and totals stay exact") {
  constexpr int kCount = 140'000;
  Profiler profiler({.record_shapes = true});
  for (int i = 0; i < kCount; ++i) {
    const RecordFunction scope("op", {{i}});
    const RecordFunction again("op", {{i}});
    const RecordFunction inner("name" + std::to_string(i));
    allocate(1);
  }
  const Report report = profiler.stop();
  const Rows rows = report.key_averages();
  CHECK(warning_kinds(report) == Texts{"too_many_rows", "too_many_names"});
  CHECK(rows.find("op")->cpu_memory_allocated == kCount);
  CHECK(rows.find("[other]")->count == kCount - static_cast<std::int64_t>(rows.size() - 2));
}

TEST_CASE("past the limit of call paths, shapes go and modules stay") {
  constexpr int kShapes = 70'000;
  Profiler profiler({.record_shapes = true, .with_modules = true});
  const auto run_layers = [](int batch, std::size_t bytes) {
    std::vector<DataPtr> outputs;
    for (const char* layer : {"a", "b", "c", "d"}) {
      adapter::set_module(layer);
      const RecordFunction scope("op", {{batch}});
      if (bytes != 0) outputs.push_back(allocate(bytes));
    }
    adapter::set_module("");
  };
  for (int batch = 0; batch < kShapes; ++batch) run_layers(batch, 0);
  run_layers(kShapes, 64);
  const Report report = profiler.stop();
  CHECK(report.peak().by("module") == Breakdown{{"a", 64}, {"b", 64}, {"c", 64}, {"d", 64}});
  REQUIRE(warning_kinds(report) == Texts{"too_many_rows"});
  CHECK_THAT(report.warnings()[0].message, containing("modules and bytes are still exact"));
}
