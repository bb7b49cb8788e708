// Accelerators of any type.
#include <opmem/error.h>

#include <random>

#include "profiling.h"

using namespace opmem;
using c10_mem::Device;

namespace {

constexpr std::array kCards = {Device::cuda(0), Device::cuda(1), Device::cuda(2)};

// Nested and repeated scopes on the CPU and three cards. With `only`, the other cards stay unused.
void run_on_cards(unsigned seed, int steps, std::optional<Device> only) {
  std::mt19937 random(seed);
  std::vector<std::unique_ptr<RecordFunction>> open;
  std::map<std::pair<Device, std::uintptr_t>, bool> is_live;
  for (int step = 0; step < steps; ++step) {
    const auto choice = random() % 8;
    if (choice < 2 && open.size() < 4) {
      open.push_back(std::make_unique<RecordFunction>(random() % 2 == 0 ? "a" : "b"));
    } else if (choice < 4 && !open.empty()) {
      open.pop_back();
    } else if (!open.empty()) {
      const auto index = random() % (2 + 3 * step / steps);  // The cards come into use one by one.
      const Device device = index == 0 ? c10_mem::kCPU : kCards[index - 1];
      const std::uintptr_t slot = 1 + random() % 8;
      if (!device.is_cpu() && only.value_or(device) != device) continue;
      (is_live[{device, slot}] ^= true)
          ? c10_mem::report_alloc({address(slot << 12), slot * 10 + index, device})
          : c10_mem::report_free({address(slot << 12), 0, device});
    }
  }
  while (!open.empty()) open.pop_back();
}

std::vector<std::int64_t> bytes_of(const auto& list) {
  std::vector<std::int64_t> all;
  for (const Figures& each : list) {
    all.insert(all.end(),
               {each.cpu_memory_peak, each.device_memory_allocated, each.device_memory_freed,
                each.device_memory_peak, each.self_device_memory_usage});
  }
  return all;
}

}  // namespace

TEST_CASE("devices of several types stay apart in a profile, its trace and its table") {
  const TemporaryFolder folder;
  const std::vector<Device> devices = {
      c10_mem::kCPU, Device::cuda(1), {"npu", 0}, {"xpu", 1}, {"xpu", 200}};
  Profiler profiler({.trace = folder / "run.opmem"});
  for (std::size_t i = devices.size(); i-- > 0;)
    c10_mem::report_alloc({address(0x100), 1U << i, devices[i]});
  for (const Report& report : {profiler.stop(), load(folder / "run.opmem")}) {
    CHECK(report.devices() == devices);
    CHECK(report.live(Device::parse("xpu:1")).bytes == 8);
    CHECK(report.totals(Device::parse("npu")).peak == 4);
    CHECK(report.totals(Device::cuda(0)).peak == 0);
    CHECK(row(report, "[memory]").device_memory_usage == 30);
    CHECK_THAT(report.key_averages().table(),
               containing("Self Device Mem") && containing("Peak xpu:200 memory: 16 B"));
    CHECK_THAT(report.json(), containing("\"npu:0\":{"));
    CHECK_THAT(report.peak({"xpu", 1}).text, !containing("NVML"));
  }
  profiler.stop().export_to(folder / "blocks.csv");
  CHECK_THAT(read_file(folder / "blocks.csv"),
             containing("\"8\",\"1\"") && !containing("\"2\",\"1\""));
}

TEST_CASE("one type of accelerator names the table's columns") {
  const Report report = testing::measure([] {
    c10_mem::report_alloc({address(0x100), 8, {"xpu", 0}});
  });
  CHECK_THAT(report.key_averages().table(), containing("Self XPU Mem"));
}

TEST_CASE("a thread may use more devices than a record can number") {
  Profiler profiler;
  for (int round = 0; round < 2; ++round) {
    for (int i = 0; i < 400; ++i) {
      c10_mem::report_alloc({address(0x100 + round),
                             static_cast<std::size_t>(i + 1),
                             {i < 200 ? "a" : "b", i % 200}});
    }
  }
  const Report report = profiler.stop();
  CHECK(report.devices().size() == 401);
  CHECK(report.totals({"a", 0}).peak == 2);
  CHECK(report.totals({"b", 199}).peak == 800);
  CHECK(report.key_averages({.device = Device("a", 9)})[0].device_memory_allocated == 20);
  CHECK_THROWS_AS(report.key_averages({.device = Device("b", 199)}), Error);
}

TEST_CASE("a device's type and index are checked") {
  CHECK(Device("privateuseone", 3).str() == "privateuseone:3");
  CHECK(Device::parse("my_chip2:7") == Device("my_chip2", 7));
  CHECK_FALSE(Device("xpu", 0).is_cuda());
  for (const char* type : {"", "cpu", "XPU", "1st", "a:b", "sixteen_letters_"}) {
    CHECK_THROWS_AS(Device(type, 0), std::invalid_argument);
  }
  CHECK_THROWS_AS(Device("xpu", 255), std::invalid_argument);
}

TEST_CASE("one device's rows and calls are those of a program that used no other accelerator") {
  const unsigned seed = GENERATE(range(0U, 20U));
  const Report all = testing::measure([&] { run_on_cards(seed, 300, {}); });
  for (const Device card : kCards) {
    const Report alone = testing::measure([&] { run_on_cards(seed, 300, card); });
    CHECK(bytes_of(all.key_averages({.device = card})) == bytes_of(alone.key_averages()));
    CHECK(bytes_of(all.events(card)) == bytes_of(alone.events()));
    CHECK(all.events(card).back().device_memory_in_use ==
          alone.events().back().device_memory_in_use);
  }
}

TEST_CASE("so are its rows in a trace that has dropped its oldest events") {
  constexpr int kSteps = 900'000;
  const TemporaryFolder folder;
  Profiler profiler({.trace = folder / "run.opmem", .max_trace_bytes = 8 << 20});
  run_on_cards(1, kSteps, {});
  const Report recorded = profiler.stop();
  const Report loaded = load(folder / "run.opmem");
  REQUIRE(loaded.events().dropped > 0);
  for (const Device card : kCards) {
    CHECK(bytes_of(loaded.key_averages({.device = card})) ==
          bytes_of(recorded.key_averages({.device = card})));
  }
}

TEST_CASE("a matcher in a scope has each device's own figure") {
  using namespace testing;
  const Device npu("npu", 0);
  const Report report = measure([&] {
    {
      OPMEM_RECORD_FUNCTION("op");
      c10_mem::report_alloc({address(0x1000), 4096, kCards[0]});
      c10_mem::report_alloc({address(0x1000), 100, kCards[1]});
    }
    OPMEM_RECORD_FUNCTION("move");
    c10_mem::report_alloc({address(0x1000), 4096, npu});
    c10_mem::report_free({address(0x1000), 4096, kCards[0]});
  });
  CHECK_THAT(report, Allocates(100).in("op").on(kCards[1]) && PeaksAt(4096).in("op").on(kCards[0]));
  CHECK_THAT(report, Nets(4096).in("move").on(npu) && Nets(-4096).in("move").on(kCards[0]));
  CHECK_FALSE(Nets(0).in("move").on(npu).match(report));
  CHECK_FALSE(Nets(0).in("move").match(report));
  CHECK_FALSE(PeaksAtMost(1 << 20).in("op").on(npu).match(report));
}

TEST_CASE("a matcher fails unless it is clear which device it is about, and that one was used") {
  using namespace testing;
  Profiler profiler;
  c10_mem::report_alloc({address(0x100), 64, kCards[1]});
  const Report one = profiler.report();
  CHECK_THAT(one, PeaksAtMost(64) && Allocates(64) && Frees(0) && Allocates(0).on(kCards[0]));
  for (const BytesMatcher& matcher : {PeaksAtMost(63), Nets(0), PeaksAtMost(64).on(kCards[0]),
                                      PeaksAtMost(64).on(c10_mem::kCPU)}) {
    CHECK_FALSE(matcher.match(one));
    CHECK_THAT(matcher.describe(), containing("on cuda:1"));
  }
  c10_mem::report_alloc({address(0x100), 64});
  const Report two = profiler.stop();
  CHECK_THAT(two, PeaksAtMost(64) && Allocates(64).on(c10_mem::kCPU));
  const BytesMatcher exact = Allocates(64);
  CHECK_FALSE(exact.match(two));
  CHECK_THAT(exact.describe(), containing("ambiguous") && containing("cpu, cuda:1"));
}
