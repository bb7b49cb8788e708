#pragma once

#include "replay/scopes.h"

namespace opmem::replay {

/// Applies memory records to a state: keeps the live blocks, the peak and the ledgers.
class Blocks {
 public:
  Blocks(State& state, Scopes& scopes, Observer* observer)
      : state_(state), scopes_(scopes), observer_(observer) {}

  void alloc(const Stream& stream, const trace::Record& record);
  void free(const Stream& stream, const trace::Record& record);
  void found(const trace::Record& record);
  void retag(const Stream& stream, const trace::Record& record);
  void use(const Stream& stream, const trace::Record& record);
  void pool(const trace::Record& record);
  void sample(const trace::Record& record);
  void out_of_memory(const Stream& stream, const trace::Record& record);

 private:
  std::uint64_t ticket() const { return state_.position.ticket - 1; }
  const Node& node_of(const Stream& stream) const;
  Id origin_of(const Stream& stream, c10_mem::Device device);
  Id intern(const Origin& origin);
  Moment moment(const Stream& stream, Id origin, const DeviceState& device,
                std::int64_t time) const;
  void assign_role(const Stream& stream, Block& block) const;
  Block* find(const trace::Record& record);
  void count(DeviceState& device, const Block& block, std::int64_t sign);
  void remove(c10_mem::Device where, const PlacedBlock& placed, std::int64_t time);

  State& state_;
  Scopes& scopes_;
  Observer* observer_;
};

}  // namespace opmem::replay
