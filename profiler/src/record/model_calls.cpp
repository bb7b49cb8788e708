#include <opmem/detail/donations.h>
#include <opmem/detail/model_calls.h>

#include "record/fan_out.h"

namespace opmem::adapter {
namespace {

template <class Write>
void for_each_advised_log(Write&& write) noexcept {
  record::for_each_profiled_log([&](record::Log& log) {
    if (log.options().with_tensors && log.options().ops) write(log);
  });
}

}  // namespace

bool wants_facts() noexcept {
  bool is_wanted = false;
  for_each_advised_log([&](record::Log& /*log*/) { is_wanted = true; });
  return is_wanted;
}

bool enter_module(const ModuleCall& call) noexcept {
  bool is_recorded = false;
  for_each_advised_log([&](record::Log& log) {
    if (!log.options().with_modules) return;
    is_recorded = true;
    log.sync_place();
    log.write<trace::Kind::kModuleCall>(trace::pair(log.text(call.path), call.depth),
                                        (call.training ? 1 : 0) | (call.batch_second ? 2 : 0));
  });
  return is_recorded;
}

void leave_module(std::uint32_t depth, bool raised) noexcept {
  for_each_advised_log([&](record::Log& log) {
    if (log.options().with_modules)
      log.write<trace::Kind::kModuleReturn>(trace::pair(depth, raised ? 1 : 0));
  });
}

void state_fact(const Storage& storage, const BlockFact& fact) noexcept {
  for_each_advised_log([&](record::Log& log) {
    const std::uint32_t text = fact.text.empty() ? 0 : log.text(fact.text);
    log.write_untimed<trace::Kind::kFact>(
        reinterpret_cast<std::uintptr_t>(storage.address),
        log.extent(0, storage.device, static_cast<int>(fact.fact),
                   fact.planned ? trace::Source::kPlanned : trace::Source::kObserved),
        trace::pair(text, fact.number));
  });
}

}  // namespace opmem::adapter
