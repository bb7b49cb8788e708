// One peak, four ways. The gradient of tanh(tanh(fill)), with three nodes of 1,000,000 bytes, needs
// three buffers at once if each is freed or reused as soon as it can be.
#include <c10_mem/cpu_allocator.h>
#include <c10_mem/memory_reporting_info.h>
#include <opmem/opmem.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <span>

namespace {

using c10_mem::DataPtr;

constexpr std::size_t kElements = 250'000;

std::span<float> values(const DataPtr& node) {
  return {static_cast<float*>(node.get()), kElements};
}

DataPtr fill(float value) {
  OPMEM_RECORD_OPERATOR("fill");
  DataPtr out = c10_mem::cpu_allocator().allocate(kElements * sizeof(float));
  std::fill_n(values(out).begin(), kElements, value);
  return out;
}

DataPtr tanh_forward(DataPtr& in, bool last_use) {
  OPMEM_RECORD_OPERATOR("tanh");
  DataPtr out = c10_mem::cpu_allocator().allocate(in.size());
  std::transform(values(in).begin(), values(in).end(), values(out).begin(),
                 [](float x) { return std::tanh(x); });
  if (last_use) in.reset();
  return out;
}

// Needs only tanh's output, which it consumes, and writes over the incoming gradient.
DataPtr tanh_backward(DataPtr out, DataPtr gradient) {
  OPMEM_RECORD_OPERATOR("tanh_backward");
  for (std::size_t i = 0; i < kElements; ++i)
    values(gradient)[i] *= 1 - values(out)[i] * values(out)[i];
  out.reset();
  return gradient;
}

// A listener of our own, which shares nothing with the profiler.
struct AllocationLog : c10_mem::MemoryReportingInfo {
  void on_alloc(const c10_mem::AllocEvent& event) noexcept override {
    changes.push_back(static_cast<std::int64_t>(event.size));
  }
  void on_free(const c10_mem::FreeEvent& event) noexcept override {
    changes.push_back(-static_cast<std::int64_t>(event.size));
  }
  std::vector<std::int64_t> changes;
};

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  AllocationLog log;
  const c10_mem::ThreadHookGuard guard(log);
  opmem::Profiler profiler;

  DataPtr a = fill(0.5F);
  DataPtr b = tanh_forward(a, /*last_use=*/true);
  DataPtr c = tanh_forward(b, /*last_use=*/false);
  DataPtr gradient = tanh_backward(std::move(c), fill(1));
  gradient = tanh_backward(std::move(b), std::move(gradient));
  const opmem::Report report = profiler.stop();

  std::int64_t live = 0;
  std::int64_t by_log = 0;
  for (const std::int64_t change : log.changes) by_log = std::max(by_log, live += change);

  // An op's peak sits on what the earlier ops left.
  std::int64_t left = 0;
  std::int64_t by_op_peaks = 0;
  std::int64_t by_bytes_in_use = 0;
  for (const opmem::Event& op : report.events()) {
    by_op_peaks = std::max(by_op_peaks, left + op.cpu_memory_peak);
    left += op.cpu_memory_usage;
    by_bytes_in_use = std::max(by_bytes_in_use, op.cpu_memory_in_use);
  }

  const auto by_allocator = static_cast<std::int64_t>(c10_mem::cpu_allocator().statistics().peak);
  bool agree = report.peak().bytes == 3'000'000;
  for (const auto& [route, peak] : {std::pair{"replay of the allocation log", by_log},
                                    {"the allocator's high-water mark", by_allocator},
                                    {"the per-op peaks", by_op_peaks},
                                    {"the largest bytes in use over the ops", by_bytes_in_use}}) {
    std::cout << peak << "  " << route << '\n';
    agree = agree && peak == 3'000'000;
  }
  return agree ? 0 : 1;
}
