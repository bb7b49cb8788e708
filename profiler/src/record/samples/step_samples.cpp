#include "record/samples/step_samples.h"

#include <opmem/detail/repeats.h>

#include "record/fan_out.h"

namespace opmem {
namespace record {
namespace {

bool is_overruled(const StepSamples& samples, StepKind kind) {
  return std::any_of(samples.steps.begin() + static_cast<int>(kind) + 1, samples.steps.end(),
                     [](const auto& count) { return count.load(std::memory_order_relaxed) != 0; });
}

void rest_if_flat(StepSamples& samples, std::int64_t resident, std::int64_t now) {
  constexpr std::int64_t kLeastChange = 128 << 10;
  constexpr int kFlatSamples = 4;
  constexpr std::int64_t kRestNs = 10'000'000;
  const std::int64_t before = samples.resident.exchange(resident, std::memory_order_relaxed);
  if (std::abs(resident - before) >= kLeastChange) {
    samples.flat_samples.store(0, std::memory_order_relaxed);
  } else if (samples.flat_samples.fetch_add(1, std::memory_order_relaxed) + 1 >= kFlatSamples) {
    samples.next_step_ns.store(now + kRestNs, std::memory_order_relaxed);
  }
}

}  // namespace

void sample_step(Log& log, StepKind kind) {
  constexpr std::uint64_t kPerDoubling = 32;
  constexpr std::int64_t kShare = 100;  // Of the profile's time: malloc is slow in a large heap.
  constexpr std::int64_t kCreditNs = 50'000'000;
  StepSamples& samples = log.recording().step_samples;
  const std::uint64_t step =
      samples.steps[static_cast<std::size_t>(kind)].fetch_add(1, std::memory_order_relaxed) + 1;
  const std::uint64_t spacing = std::max<std::uint64_t>(std::bit_floor(step) / kPerDoubling, 1);
  if (step % spacing != 0 || !log.options().profile_memory || is_overruled(samples, kind) ||
      log.now() < samples.next_step_ns.load(std::memory_order_relaxed) ||
      samples.spent_ns.load(std::memory_order_relaxed) > kCreditNs + log.now() / kShare) {
    return;
  }
  const os::SyscallGuard guard;
  const std::int64_t start = os::thread_cpu_ns();
  if (const auto anonymous = os::resident_bytes().anonymous) {
    const std::int64_t programs = *anonymous - log.recording().sink.own_bytes();
    log.write<trace::Kind::kResident>(programs,
                                      os::malloc_bytes().value_or(os::MallocBytes{}).retained);
    rest_if_flat(samples, programs, log.now());
    walk_if_resident_grows(log, programs);
  }
  samples.spent_ns.fetch_add(os::thread_cpu_ns() - start, std::memory_order_relaxed);
}

void sample_private_memory(Log& log, bool forced) {
  constexpr std::int64_t kShare = 200;
  StepSamples& samples = log.recording().step_samples;
  if (!samples.is_forked ||
      (!forced && log.now() < samples.next_private_ns.load(std::memory_order_relaxed))) {
    return;
  }
  const os::SyscallGuard guard;
  const std::int64_t start = os::thread_cpu_ns();
  if (const std::optional<os::PrivateBytes> bytes = os::private_bytes())
    log.write<trace::Kind::kPrivate>(bytes->unshared, bytes->anonymous, bytes->touched);
  samples.next_private_ns.store(log.now() + (os::thread_cpu_ns() - start) * kShare,
                                std::memory_order_relaxed);
}

}  // namespace record

void adapter::begin_call(std::string_view name) noexcept {
  record::for_each_profiled_log([&](record::Log& log) {
    if (record::is_overruled(log.recording().step_samples, record::StepKind::kCall)) return;
    log.sync_place();
    log.write<trace::Kind::kCall>(log.text(name));
    sample_step(log, record::StepKind::kCall);
    walk_if_growing(log);
  });
}

void adapter::count_compilation(std::string_view name) noexcept {
  record::for_each_profiled_log([&](record::Log& log) {
    const os::SyscallGuard guard;
    log.sync_place();
    log.write<trace::Kind::kCompiled>(log.text(name), os::resident_bytes().anonymous.value_or(0) -
                                                          log.recording().sink.own_bytes());
  });
}

}  // namespace opmem
