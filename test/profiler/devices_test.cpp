// Accelerators of any type.
#include "profiling.h"

using namespace opmem;
using c10_mem::Device;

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
