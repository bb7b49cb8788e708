// What users and adapters tell us about blocks and ops, beyond allocs and frees.
#include <opmem/detail/adapter.h>
#include <opmem/tag.h>

#include "record/fan_out.h"
#include "record/samples/sampling.h"

namespace opmem {
namespace {

using adapter::Storage;
using record::for_each_profiled_log;
using record::Log;
using trace::Extent;
using trace::Kind;
using trace::Property;

trace::Word address_of(const Storage& storage) {
  return reinterpret_cast<std::uintptr_t>(storage.address);
}

trace::Word extent_of(Log& log, const Storage& storage, std::uint8_t flags = 0) {
  return log.extent(storage.size, storage.device, flags);
}

template <class Value>
void label(Log& log, const Storage& storage, Property property, Value value) {
  log.write_untimed<Kind::kLabel>(
      address_of(storage), extent_of(log, storage, static_cast<std::uint8_t>(property)), value);
}

template <Kind K>
void write_link(std::uint64_t link) noexcept {
  for_each_profiled_log([&](Log& log) {
    const ProfilerOptions& options = log.options();
    if (options.ops && (options.with_stack || options.with_modules)) log.write_untimed<K>(link);
  });
}

void sample_import(std::uint8_t flag) noexcept {
  if (is_recording()) record::for_each_log([&](Log& log) { record::sample_cpu(log, flag); });
}

}  // namespace

void name_block(const void* address, c10_mem::Device device, const BlockName& name) noexcept {
  if (!is_recording()) return;
  const Storage storage{.address = address, .device = device};
  record::for_each_log([&](Log& log) {
    if (!name.name.empty()) label(log, storage, Property::kName, log.text(name.name));
    if (name.role) label(log, storage, Property::kRole, *name.role);
  });
}

[[gnu::noinline]] void adapter::warn(std::string_view kind, std::string_view message) noexcept {
  if (is_recording()) record::for_each_log([&](Log& log) { log.warn(kind, message); });
}

void adapter::note(std::string_view key, std::string_view value) noexcept {
  if (is_recording()) record::for_each_log([&](Log& log) { log.note(key, value); });
}

void adapter::found(const Storage& storage, Role role, std::string_view module) noexcept {
  if (storage.address == nullptr || storage.size == 0) return;
  for_each_profiled_log([&](Log& log) {
    if (!log.options().with_modules || !log.options().profile_memory) return;
    // In a one-thread profile, an unseen batch probably came from a loader thread, and is not
    // preexisting.
    if (role != Role::kInput || log.options().threads == Threads::kAll) {
      log.recording().described_blocks.forget(storage.address);
      log.write<Kind::kFound>(address_of(storage),
                              extent_of(log, storage, storage.borrowed ? Extent::kBorrowed : 0));
    }
    label(log, storage, Property::kRole, role);
    if (!module.empty()) label(log, storage, Property::kModule, log.text(module));
    record::FoundBlocks& found = log.recording().found_blocks;
    if (found.has(storage.address, role)) return;
    found.forget(storage.address);
    // Borrowed memory can be replaced with no allocation at its address.
    if (!module.empty() && !storage.borrowed && role != Role::kOptimizerState)
      found.add(storage.address, role);
  });
}

bool adapter::is_found(const void* address, Role role) noexcept {
  bool is_found = true;
  for_each_profiled_log([&](Log& log) {
    if (log.options().with_modules && log.options().profile_memory)
      is_found &= log.recording().found_blocks.has(address, role);
  });
  return is_found;
}

void adapter::set_role(const Storage& storage, Role role) noexcept {
  for_each_profiled_log([&](Log& log) {
    if (log.options().with_modules) label(log, storage, Property::kRole, role);
  });
}

void adapter::describe(const Storage& storage, std::string_view dtype,
                       std::span<const std::int64_t> shape) noexcept {
  if (shape.size() > trace::Definition::kMaxNumbers) return;
  for_each_profiled_log([&](Log& log) {
    record::DescribedBlocks& described = log.recording().described_blocks;
    if (!log.options().with_tensors || described.has(storage)) return;
    const std::uint32_t tensor = log.intern({trace::DefinitionType::kTensor, 0, dtype, shape});
    if (tensor == 0) return;
    label(log, storage, Property::kTensor, tensor);
    described.add(storage);
  });
}

void adapter::use(const Storage& storage) noexcept {
  for_each_profiled_log([&](Log& log) {
    if (log.options().with_tensors && log.options().ops) {
      log.write_untimed<Kind::kUse>(address_of(storage), extent_of(log, storage));
    }
  });
}

void adapter::read(const Storage& storage) noexcept {
  for_each_profiled_log([](Log& log) {
    if (log.options().with_tensors) log.sync_place();
  });
  use(storage);
}

void adapter::expose(const Storage& storage) noexcept {
  if (!is_recording()) return;
  record::for_each_log([&](Log& log) {
    if (log.options().with_tensors) label(log, storage, Property::kExposed, 0);
  });
}

void adapter::mark_as_mapping(const Storage& storage) noexcept {
  for_each_profiled_log([&](Log& log) {
    if (log.options().with_modules) label(log, storage, Property::kMapping, 0);
  });
}

std::uint64_t adapter::delegate() noexcept {
  const std::uint64_t delegation = record::unused_id();
  for_each_profiled_log([&](Log& log) {
    log.sync_place();
    log.write<Kind::kCapture>(delegation);
  });
  return delegation;
}

void adapter::release_delegation(std::uint64_t delegation) noexcept {
  for_each_profiled_log([&](Log& log) { log.write<Kind::kRelease>(delegation); });
}

void adapter::work_for(std::uint64_t delegation) noexcept {
  for_each_profiled_log([&](Log& log) { log.write<Kind::kWorksFor>(delegation); });
}

void adapter::set_pass(Pass pass) noexcept {
  for_each_profiled_log([&](Log& log) {
    if (log.options().ops) log.write<Kind::kPass>(pass);
  });
}

void adapter::begin_import() noexcept { sample_import(Extent::kImportBegins); }

void adapter::end_import() noexcept { sample_import(Extent::kImportEnds); }

void adapter::link_forward(std::uint64_t link) noexcept { write_link<Kind::kForward>(link); }

void adapter::link_backward(std::uint64_t link) noexcept { write_link<Kind::kBackward>(link); }

void adapter::optimizer_step() noexcept {
  for_each_profiled_log([](Log& log) {
    log.write<Kind::kStep>(0);
    sample_step(log, record::StepKind::kOptimizer);
    record::walk_if_growing(log);
  });
}

}  // namespace opmem
