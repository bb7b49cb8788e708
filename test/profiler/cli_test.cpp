// The parts of the program that its end-to-end tests cannot steer.
#include <opmem/detail/adapter.h>
#include <opmem/detail/size.h>

#include "cli/process/system.h"
#include "profiling.h"

using namespace opmem::cli;
using opmem::detail::parse_size;

TEST_CASE("sizes parse as people type them, all in base 1024") {
  for (const char* text : {"2GiB", "2 gb", "2G", "2Gi", " 2.0 GB ", "2048M", "2\u00a0GB",
                           "2147483648", "2_147_483_648", "2147483648 bytes", "+2g", "2097152kB"}) {
    CHECK(parse_size(text, "--max-peak") == 2048 * kMiB);
  }
  CHECK(parse_size("1.5G", "") == 1536 * kMiB);
  CHECK(parse_size(".5m", "") == kMiB / 2);
  CHECK(parse_size("1e6", "") == 1'000'000);
  for (const char* text :
       {"", "GB", "-1G", "2 giga", "1.5", "1.2.3M", "nan", "9e99T", "2G 3M", "0x10"}) {
    CHECK_THROWS_WITH(parse_size(text, "--max-peak"), containing("--max-peak '"));
  }
  CHECK_THROWS_WITH(parse_size("1,5G", ""), containing("comma"));
}

TEST_CASE("a cgroup's limit is the lowest above it, in version 2 and version 1") {
  const TemporaryFolder root;
  const auto write = [&](const std::string& path, const char* text) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  CHECK_FALSE(read_cgroup(root / "").limit);
  SECTION("version 2") {
    write("proc/self/cgroup", "0::/job/task\n");
    write("sys/fs/cgroup/job/memory.max", "4096\n");
    write("sys/fs/cgroup/job/task/memory.max", "max\n");
    write("sys/fs/cgroup/job/task/memory.events", "oom 7\noom_kill 2\n");
  }
  SECTION("version 1, in a container") {
    write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n");
    write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
    write("sys/fs/cgroup/memory/memory.oom_control",
          "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n");
  }
  CHECK(read_cgroup(root / "").limit.value() == 4096);
  CHECK(read_cgroup(root / "").oom_kills.value() == 2);
}

TEST_CASE("a matcher does not match a report that may have missed memory") {
  using opmem::testing::Nets;
  using opmem::testing::PeaksAtMost;
  const auto warned = [](const char* kind) {
    return opmem::testing::measure([&] {
      OPMEM_RECORD_FUNCTION("op");
      opmem::adapter::warn(kind, "the cause");
    });
  };
  const auto matcher = PeaksAtMost(1);
  CHECK_FALSE(matcher.match(warned("lost_events")));
  CHECK_THAT(matcher.describe(), containing("inconclusive: the cause (lost_events)"));
  CHECK(opmem::detail::doubts(warned("lost_events"), {}).at(0).warning.kind == "lost_events");
  CHECK(opmem::detail::judge(warned("clipped"), {.scope = "other"}).doubts.at(0).kind ==
        opmem::detail::Doubt::Kind::kScopeNeverRan);
  CHECK_FALSE(Nets(0).match(warned("a_later_kind")));
  CHECK(matcher.match(warned("overlapping_scopes")));
  CHECK_FALSE(matcher.in("op").match(warned("overlapping_scopes")));
  CHECK_FALSE(matcher.match(opmem::Profiler({.profile_memory = false}).stop()));
}
