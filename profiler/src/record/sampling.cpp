#include "record/sampling.h"

#include "os/nvml.h"
#include "os/process.h"
#include "os/threads.h"

namespace opmem::record {
namespace {

using trace::Extent;

trace::Word figure(std::optional<std::int64_t> bytes, c10_mem::Device device) {
  return Extent{bytes.value_or(0), device, bytes ? std::uint8_t{0} : Extent::kUnknown}.pack();
}

}  // namespace

void sample_cpu(Log& log) {
  const os::Unnoticed unnoticed;
  const auto resident = os::resident_bytes();
  const auto retained = os::malloc_retained_bytes();
  log.write<trace::Kind::kSample>(figure(resident.now, c10_mem::kCPU), retained.value_or(-1),
                                  resident.high.value_or(-1));
}

void sample_cuda(Log& log, c10_mem::Device device) {
  log.write<trace::Kind::kSample>(figure(os::cuda_process_bytes(device.index()), device), -1, -1);
}

void sample_within_budget(Log& log) {
  constexpr std::int64_t kShare = 400;  // Each sample puts the next off by 400 times its cost,
  constexpr std::int64_t kCreditNs = 200'000'000;  // less this much, which allows short bursts.
  std::atomic<std::int64_t>& debt = log.recording().sampling_debt;
  const std::int64_t start = log.now();
  const std::int64_t owed_until = std::max(debt.load(std::memory_order_relaxed), start);
  if (owed_until > start + kCreditNs) return;
  log.unsampled_bytes = 0;
  // By processor time: being descheduled once must not stop the samples for seconds.
  const std::int64_t used = os::thread_cpu_ns();
  sample_cpu(log);
  debt.store(owed_until + (os::thread_cpu_ns() - used) * kShare, std::memory_order_relaxed);
}

}  // namespace opmem::record
