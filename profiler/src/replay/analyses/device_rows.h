// The rows of all devices together, and those of each accelerator alone.
#pragma once

#include "replay/analyses/rows.h"

namespace opmem::replay::analyses {

/// While a process has used one accelerator, the rows of all are that one's. From the second on,
/// each accelerator has rows of its own, which hear nothing of the others.
class DeviceRows : public Rows {
 public:
  template <class Event>
  requires requires(Rows& rows, const Event& event) { rows.on(event); }
  void on(const Event& event) {
    const Id device = device_of(event);
    if (device != kCpu && device != only_accelerator_) [[unlikely]]
      add_accelerator(device);
    Rows::on(event);
    if (!separate_.empty()) [[unlikely]]
      tell_separate(Event(event));  // A copy, so that the common path keeps it in registers.
  }

  bool has_rows_of(Id device) const {
    return device == kCpu || has_every_device_ || separate_.contains(device);
  }
  /// The bytes that the nodes' sums take.
  std::size_t bytes() const { return (1 + separate_.size()) * nodes.size() * sizeof(NodeSums); }
  /// The rows that leave out every accelerator but this device, and from now on go on doing so.
  /// Needs `has_rows_of(device)`.
  [[gnu::noinline]] Rows& separate(Id device);

  bool restore(const ProcessState& process);
  void fields(auto& field) {
    Rows::fields(field);
    field(100, has_every_device_);
    field(101, only_accelerator_, kDevices);
    field(102, separate_);
  }

 private:
  /// Each costs as much time and memory as the rows of all do.
  static constexpr std::size_t kMaxSeparate = 64;

  static Id device_of(const auto& event) {
    if constexpr (requires { event.device; }) return event.device;
    return kCpu;
  }
  template <class Event>
  [[gnu::noinline]] void tell_separate(const Event& event) {
    for (auto& [device, rows] : separate_) {
      if (device_of(event) == kCpu || device_of(event) == device) rows.on(event);
    }
  }
  [[gnu::noinline]] void add_accelerator(Id device);

  /// False past kMaxSeparate, or after a checkpoint that summed several accelerators.
  bool has_every_device_ = true;
  Id only_accelerator_ = kCpu;  // kCpu before the first, and once any rows are separate.
  std::map<Id, Rows> separate_;
};

}  // namespace opmem::replay::analyses
