#pragma once

#include "replay/lenders.h"
#include "replay/scopes.h"

namespace opmem::replay {

/// Applies memory records to a state: keeps the live blocks, the peak and the ledgers.
class Blocks {
 public:
  Blocks(State& state, Scopes& scopes, Observer* observer)
      : state_(state), scopes_(scopes), observer_(observer) {}

  void alloc(const Stream& stream, const trace::Record& record);
  void free(const Stream& stream, const trace::Record& record);
  void found(const Stream& stream, const trace::Record& record);
  void retag(const Stream& stream, const trace::Record& record);
  void use(const Stream& stream, const trace::Record& record);
  /// A pool reports that it holds these bytes, so they are no longer the heap's.
  void take_segment(const Stream& stream, const trace::Record& record);
  void out_of_memory(const Stream& stream, const trace::Record& record);

 private:
  std::uint64_t ticket() const { return state_.position.ticket - 1; }
  const Node& node_of(const Stream& stream) const;
  Id origin_of(const Stream& stream, const trace::Extent& extent);
  [[gnu::noinline]] Id intern(const Origin& origin);
  Moment moment(const Stream& stream, Id origin, const DeviceState& device,
                std::int64_t time) const;
  void assign_role(const Stream& stream, trace::Source source, Block& block) const;
  [[gnu::noinline]] void take_from_heap(const Stream& stream, PlacedBlock& taker,
                                        std::int64_t time);
  DeviceState& device_at(c10_mem::Device device) {
    if (device != last_device_ || last_state_ == nullptr) [[unlikely]] {
      last_state_ = &state_.devices[device.index()];
      last_device_ = device;
    }
    return *last_state_;
  }
  Block* find(const trace::Record& record);
  void count(DeviceState& device, const Block& block, std::int64_t sign);
  void remove(const trace::Extent& where, const PlacedBlock& placed, std::int64_t time);

  State& state_;
  Scopes& scopes_;
  Observer* observer_;
  Lenders lenders_;
  c10_mem::Device last_device_;
  DeviceState* last_state_ = nullptr;
};

}  // namespace opmem::replay
