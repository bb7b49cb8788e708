#include "replay/blocks.h"

namespace opmem::replay {
namespace {

using trace::DefinitionType;
using trace::Extent;
using trace::Record;

std::int64_t& bytes_of(RoleBytes& bytes, Role role) {
  return bytes[static_cast<std::size_t>(role)];
}

std::uint64_t& recent_free(DeviceState& device, std::uint64_t address) {
  return device.recent_frees[trace::Hash{}(address) % DeviceState::kRecentFrees];
}

void set_role(DeviceState& device, Block& block, Role role) {
  RoleBytes& bytes = block.is_preexisting() ? device.found_by_role : device.roles;
  bytes_of(bytes, block.role) -= block.size;
  bytes_of(bytes, role) += block.size;
  block.role = role;
  block.role_inferred = false;
}

std::vector<Holding> summarize(const DeviceState& device) {
  std::map<std::tuple<Id, Id, Id, Id, Role, bool>, Holding> groups;
  for (const auto& [address, block] : device.blocks) {
    Holding& holding = groups[{block.origin, block.name, block.module, block.tensor, block.role,
                               block.is_preexisting()}];
    const Block sum = holding.block;
    holding.block = block;
    holding.block.size += sum.size;
    holding.block.requested += sum.requested;
    ++holding.count;
  }
  std::vector<Holding> held;
  held.reserve(groups.size());
  for (const auto& [key, holding] : groups) held.push_back(holding);
  return held;
}

}  // namespace

const Node& Blocks::node_of(const Stream& stream) const {
  return state_.tree.nodes[state_.calls[stream.call()].node];
}

Id Blocks::intern(const Origin& origin) {
  const Id id = state_.origins.intern(origin);
  state_.live_by_origin.resize(state_.origins.size());
  state_.freed_by_origin.resize(state_.origins.size());
  return id;
}

Id Blocks::origin_of(const Stream& stream, c10_mem::Device device) {
  Origin origin{state_.calls[stream.call()].node, stream.charged_place(), stream.tag,
                device.index()};
  if (const auto found = state_.origins.find(origin)) return *found;
  if (state_.origins.size() >= CallTree::kMaxNodes) {
    state_.tree.overflowed = true;
    origin = {.node = origin.node, .device = origin.device};
  }
  return intern(origin);
}

Moment Blocks::moment(const Stream& stream, Id origin, const DeviceState& device,
                      std::int64_t time) const {
  const bool in_op = node_of(stream).op != 0;
  return {ticket(),     in_op ? stream.op_ticket : ticket(), time, state_.steps.count, origin,
          device.ledger};
}

void Blocks::assign_role(const Stream& stream, Block& block) const {
  if (const std::uint32_t code = state_.dictionary.tags[stream.tag].role_code) {
    block.role = static_cast<Role>(code - 1);
    return;
  }
  if (!state_.infers_roles) return;
  block.role_inferred = true;
  const bool in_graph = !stream.open.empty() && stream.open.back().in_graph;
  const bool in_module = stream.place.module != 0;  // In backward: recomputing a checkpoint.
  if (in_module || (in_graph && node_of(stream).phase == Phase::kForward)) {
    block.role = Role::kActivation;
  } else if (node_of(stream).phase != Phase::kForward) {
    block.role = Role::kTemporary;
  }
}

void Blocks::count(DeviceState& device, const Block& block, std::int64_t sign) {
  const std::int64_t size = sign * block.size;
  device.ledger.live += size;
  device.ledger.rounding += size - sign * block.requested;
  if (block.pooled) device.ledger.pooled += size;
  if (block.is_preexisting()) device.ledger.preexisting += size;
  bytes_of(device.roles, block.role) += size;
  state_.live_by_origin[block.origin] += size;
}

void Blocks::alloc(const Stream& stream, const Record& record) {
  const std::uint64_t address = record.payload[0];
  const Extent extent = Extent::unpack(record.payload[1]);
  DeviceState& device = state_.devices[extent.device.index()];
  const bool rounded = record.kind == trace::Kind::kAllocRounded;
  Block block{.size = extent.size,
              .requested = rounded ? Extent::unpack(record.payload[2]).size : extent.size,
              .ticket = ticket(),
              .origin = origin_of(stream, extent.device),
              .pooled = (extent.flags & Extent::kPooled) != 0,
              .reused = (extent.flags & Extent::kReused) != 0};
  assign_role(stream, block);

  if (const auto [entry, added] = device.blocks.try_emplace(address, block); !added) [[unlikely]] {
    ++state_.anomalies.missed_frees;
    remove(extent.device, {address, entry->second}, record.time);
    device.blocks.emplace(address, block);
  }
  if (std::uint64_t& recent = recent_free(device, address); recent == address) recent = 0;

  device.curve.advance(record.time, device.ledger.live, device.roles);
  count(device, block, +1);
  device.curve.update(device.ledger.live, device.roles);
  device.allocated += block.size;
  ++device.allocations;

  if (device.ledger.live > device.peak.ledger.live) {
    device.peak = moment(stream, block.origin, device, device.curve.time);
    device.freed_since_peak.clear();
  }
  auto& high = device.phase_highs[static_cast<std::size_t>(node_of(stream).phase)];
  high = std::max(high.value_or(device.ledger.live), device.ledger.live);

  scopes_.charge(stream, extent.device, block.size);
  if (observer_ != nullptr) {
    observer_->on_block(state_, extent.device, {address, block}, true, record.time);
  }
}

void Blocks::remove(c10_mem::Device where, const PlacedBlock& placed, std::int64_t time) {
  DeviceState& device = state_.devices[where.index()];
  device.blocks.erase(placed.address);
  device.curve.advance(time, device.ledger.live, device.roles);
  count(device, placed.block, -1);
  if (!placed.block.is_preexisting()) {
    Freed& freed =
        state_.freed_by_origin[placed.block.origin][static_cast<std::size_t>(placed.block.role)];
    freed.bytes += placed.block.size;
    ++freed.blocks;
  }
  if (placed.block.ticket <= device.peak.ticket) device.freed_since_peak.push_back(placed);
  if (observer_ != nullptr) observer_->on_block(state_, where, placed, false, time);
}

void Blocks::free(const Stream& stream, const Record& record) {
  const std::uint64_t address = record.payload[0];
  const Extent extent = Extent::unpack(record.payload[1]);
  std::int64_t size = extent.size;

  if (Block* const block = find(record)) [[likely]] {
    DeviceState& device = state_.devices[extent.device.index()];
    // What the op that made it frees again was scratch space.
    const Id op = node_of(stream).op;
    if (block->role_inferred && op != 0 && block->ticket >= stream.op_ticket &&
        op == state_.tree.nodes[state_.origins[block->origin].node].op) {
      set_role(device, *block, Role::kTemporary);
    }
    size = block->size;
    remove(extent.device, {address, *block}, record.time);
  } else if ((extent.flags & Extent::kForeign) != 0) {
    return;
  } else if (state_.sees_all_threads &&
             recent_free(state_.devices[extent.device.index()], address) == address) {
    ++state_.anomalies.double_frees;
    return;
  } else if (size == 0) {
    ++state_.anomalies.unknown_frees;
    return;
  }

  DeviceState& device = state_.devices[extent.device.index()];
  recent_free(device, address) = address;
  device.freed += size;
  ++device.frees;
  scopes_.charge(stream, extent.device, -size);
}

Block* Blocks::find(const Record& record) {
  const auto device = state_.devices.find(Extent::unpack(record.payload[1]).device.index());
  if (device == state_.devices.end()) return nullptr;
  const auto entry = device->second.blocks.find(record.payload[0]);
  return entry == device->second.blocks.end() ? nullptr : &entry.value();
}

void Blocks::found(const Record& record) {
  if (find(record) != nullptr) return;
  const Extent extent = Extent::unpack(record.payload[1]);
  DeviceState& device = state_.devices[extent.device.index()];
  if (recent_free(device, record.payload[0]) == record.payload[0]) {
    ++state_.anomalies.unseen_blocks;  // Its address was in use, so it is not that old.
    return;
  }
  const Id origin = intern({.device = extent.device.index()});
  device.blocks.emplace(record.payload[0],
                        Block{.size = extent.size, .requested = extent.size, .origin = origin});
  device.found += extent.size;
  bytes_of(device.found_by_role, Role::kOther) += extent.size;
  state_.live_by_origin[origin] += extent.size;
}

void Blocks::retag(const Stream& stream, const Record& record) {
  Block* const block = find(record);
  if (block == nullptr) return;
  const Extent extent = Extent::unpack(record.payload[1]);
  const trace::Word value = record.payload[2];
  switch (static_cast<trace::Property>(extent.flags)) {
    case trace::Property::kName:
      block->name = stream.ids.resolve(value, DefinitionType::kText);
      return;
    case trace::Property::kModule:
      block->module = stream.ids.resolve(value, DefinitionType::kText);
      return;
    case trace::Property::kTensor:
      // The first tensor to span the block is its own; later ones are views.
      if (block->tensor == 0) block->tensor = stream.ids.resolve(value, DefinitionType::kTensor);
      return;
    case trace::Property::kRole:
      if (value >= detail::kRoles) break;
      set_role(state_.devices[extent.device.index()], *block, static_cast<Role>(value));
      return;
  }
  throw trace::FormatError("a record is malformed");
}

void Blocks::use(const Stream& stream, const Record& record) {
  if (Block* const block = find(record)) {
    block->last_use = ticket();
    block->last_use_stack = stream.charged_place().stack;
  }
}

void Blocks::pool(const Record& record) {
  const Extent in_use = Extent::unpack(record.payload[1]);
  const auto reserved = static_cast<std::int64_t>(record.payload[2]);
  const auto borrowed = static_cast<std::int64_t>(record.payload[3]);
  DeviceState& device = state_.devices[in_use.device.index()];

  const Pool now{in_use.size - borrowed, reserved - in_use.size};
  const Pool before = std::exchange(device.pools[record.payload[0]], now);
  device.ledger.pools_in_use += now.in_use - before.in_use;
  device.ledger.pools_cached += now.cached - before.cached;
  if (reserved == 0) device.pools.erase(record.payload[0]);

  const auto change = static_cast<std::int64_t>(record.payload[5]);
  if (change > 0 && borrowed == 0) device.segments[record.payload[4]] = change;
  if (change < 0 && before.in_use >= 0) device.segments.erase(record.payload[4]);
}

void Blocks::sample(const Record& record) {
  const Extent extent = Extent::unpack(record.payload[0]);
  DeviceState& device = state_.devices[extent.device.index()];
  const Sample sample{(extent.flags & Extent::kUnknown) != 0 ? -1 : extent.size,
                      static_cast<std::int64_t>(record.payload[1]),
                      static_cast<std::int64_t>(record.payload[2]), device.ledger};
  if (!device.first_sample) device.first_sample = sample;
  // The process's own high-water mark counts only if it was set during the profile.
  const bool new_high = sample.system_high > device.first_sample->system_high;
  device.system_high = std::max(device.system_high, new_high ? sample.system_high : sample.system);
  if (!device.highest_sample || sample.ledger.live >= device.highest_sample->ledger.live) {
    device.highest_sample = sample;
  }
  device.last_sample = sample;
}

void Blocks::out_of_memory(const Stream& stream, const Record& record) {
  const Extent extent = Extent::unpack(record.payload[0]);
  const DeviceState& device = state_.devices[extent.device.index()];
  const Id origin = origin_of(stream, extent.device);
  Failure failure{extent.size, 0, moment(stream, origin, device, record.time), summarize(device)};

  std::vector<Failure>& failures = state_.failures;
  const auto same = std::find_if(failures.begin(), failures.end(),
                                 [&](const Failure& old) { return old.moment.origin == origin; });
  if (same != failures.end()) {
    failure.repeats = same->repeats + 1;
    failures.erase(same);
  }
  if (failures.size() >= State::kMaxFailures) failures.erase(failures.begin());
  failures.push_back(std::move(failure));
}

}  // namespace opmem::replay
