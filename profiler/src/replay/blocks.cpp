#include "replay/blocks.h"

#include "replay/heap_ranges.h"

namespace opmem::replay {
namespace {

using trace::DefinitionType;
using trace::Extent;
using trace::Record;
using trace::Source;

Origin with_extent(Origin origin, const Extent& extent) {
  if (static_cast<std::size_t>(extent.source) >= trace::kSources) {
    throw trace::FormatError("a record is malformed");
  }
  origin.device = static_cast<std::int16_t>(extent.device.index());
  origin.source_code = static_cast<std::uint16_t>(extent.source);
  return origin;
}

std::int64_t& bytes_of(RoleBytes& bytes, Role role) {
  return bytes[static_cast<std::size_t>(role)];
}

std::uint64_t& recent_free(DeviceState& device, std::uint64_t address) {
  return device.recent_frees[trace::mix(address) % DeviceState::kRecentFrees];
}

void set_role(DeviceState& device, Block& block, Role role) {
  RoleBytes& bytes = block.is_preexisting() ? device.found_by_role : device.roles;
  bytes_of(bytes, block.role) -= block.size;
  bytes_of(bytes, role) += block.size;
  block.role = role;
  block.role_inferred = false;
}

void warn_of_borrowing(RecordedWarning& warning) {
  ++warning.count;
  warning.message =
      "a model's tensor borrows memory that the profile did not see made, such as a mapped file: "
      "it counts from the profile's start to its end, even if it is dropped";
}

std::vector<Holding> summarize(const DeviceState& device) {
  std::map<std::tuple<Id, Id, Id, Id, Role, bool>, Holding> groups;
  for (const auto& [key, block] : device.blocks) {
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

Id Blocks::origin_of(const Stream& stream, const Extent& extent) {
  Origin origin =
      with_extent({state_.calls[stream.call()].node, stream.charged_place(), stream.tag}, extent);
  if (const auto found = state_.origins.find(origin)) return *found;
  if (state_.origins.size() >= CallTree::kMaxNodes) {
    state_.tree.overflowed = true;
    origin = with_extent({.node = origin.node}, extent);
  }
  return intern(origin);
}

Moment Blocks::moment(const Stream& stream, Id origin, const DeviceState& device,
                      std::int64_t time) const {
  const bool in_op = node_of(stream).op != 0;
  return {ticket(),     in_op ? stream.op_ticket : ticket(), time, state_.steps.count, origin,
          device.ledger};
}

void Blocks::assign_role(const Stream& stream, Source source, Block& block) const {
  if (const std::uint32_t code = state_.dictionary.tags[stream.tag].role_code) {
    block.role = static_cast<Role>(code - 1);
    return;
  }
  if (!state_.infers_roles) return;
  block.role_inferred = true;
  if (source != Source::kObserved) return;  // The rest is true of autograd's tensors only.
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
  scopes_.count_live(state_.origins[block.origin].device, size);
}

// The heap block shrinks, and the scope gives back as much as it is about to be charged.
void Blocks::take_from_heap(const Stream& stream, PlacedBlock& taker, std::int64_t time) {
  DeviceState& device = device_at(c10_mem::kCPU);
  const std::uint64_t end = taker.address + taker.block.size;
  while (const auto piece = take_piece(device.heap_ranges, taker.address, end)) {
    const auto entry = device.blocks.find({piece->block, Source::kHeap});
    if (entry == device.blocks.end()) continue;
    Block& heap = entry.value();
    PlacedBlock taken{taker.address, heap};
    taken.block.size = taken.block.requested = piece->size;
    heap.requested = heap.size -= piece->size;
    const bool whole = heap.size == 0;
    if (whole) device.blocks.erase(entry);

    device.curve.advance(time, device.ledger.live, device.roles);
    count(device, taken.block, -1);
    device.allocated -= piece->size;
    device.allocations -= whole ? 1 : 0;
    scopes_.refund(stream, piece->size, whole);
    if (observer_ != nullptr) observer_->on_block(state_, c10_mem::kCPU, taken, false, time);

    // If one call made both, they are one block, which has been live since the malloc.
    if (taker.block.ticket != 0 && piece->size == taker.block.size &&
        state_.origins[taken.block.origin].node == state_.origins[taker.block.origin].node) {
      taker.block.ticket = taken.block.ticket;
    } else if (taken.block.ticket <= device.peak.ticket) {
      device.freed_since_peak.push_back(taken);
    }
  }
}

[[gnu::flatten]] void Blocks::alloc(const Stream& stream, const Record& record) {
  const Extent extent = Extent::unpack(record.payload[1]);
  DeviceState& device = device_at(extent.device);
  const bool rounded = record.kind == trace::Kind::kAllocRounded;
  PlacedBlock placed{record.payload[0],
                     {.size = extent.size,
                      .requested = rounded ? Extent::unpack(record.payload[2]).size : extent.size,
                      .ticket = ticket(),
                      .origin = origin_of(stream, extent),
                      .pooled = (extent.flags & Extent::kPooled) != 0,
                      .reused = (extent.flags & Extent::kReused) != 0}};
  auto& [address, block] = placed;
  assign_role(stream, extent.source, block);
  if (!device.heap_ranges.empty() && extent.source == Source::kObserved) {
    take_from_heap(stream, placed, record.time);
  }

  lenders_.outdate();
  const BlockKey key{address, extent.source};
  if (const auto [entry, added] = device.blocks.try_emplace(key, block); !added) [[unlikely]] {
    // The heap's missed frees are of our own bookkeeping, which some locks keep us from reporting.
    if (extent.source != Source::kHeap) ++state_.anomalies.missed_frees;
    remove(extent, {address, entry->second}, record.time);
    device.blocks.emplace(key, block);
  }
  if (extent.source == Source::kHeap) {
    if (block.size != 0) device.heap_ranges[address] = {address + block.size, address};
  } else if (std::uint64_t& recent = recent_free(device, address); recent == address) {
    recent = 0;
  }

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
  if (observer_ != nullptr) observer_->on_block(state_, extent.device, placed, true, record.time);
}

void Blocks::remove(const Extent& where, const PlacedBlock& placed, std::int64_t time) {
  DeviceState& device = device_at(where.device);
  device.blocks.erase({placed.address, where.source});
  lenders_.outdate();
  if (where.source == Source::kHeap) forget_block(device.heap_ranges, placed.address);
  device.curve.advance(time, device.ledger.live, device.roles);
  count(device, placed.block, -1);
  if (!placed.block.is_preexisting()) {
    Freed& freed =
        state_.freed_by_origin[placed.block.origin][static_cast<std::size_t>(placed.block.role)];
    freed.bytes += placed.block.size;
    ++freed.blocks;
  }
  if (placed.block.ticket <= device.peak.ticket) device.freed_since_peak.push_back(placed);
  if (observer_ != nullptr) observer_->on_block(state_, where.device, placed, false, time);
}

[[gnu::flatten]] void Blocks::free(const Stream& stream, const Record& record) {
  const std::uint64_t address = record.payload[0];
  const Extent extent = Extent::unpack(record.payload[1]);
  std::int64_t size = extent.size;

  if (Block* const block = find(record)) [[likely]] {
    DeviceState& device = device_at(extent.device);
    // What the op that made it frees again was scratch space.
    const Id op = node_of(stream).op;
    if (block->role_inferred && op != 0 && block->ticket >= stream.op_ticket &&
        op == state_.tree.nodes[state_.origins[block->origin].node].op) {
      set_role(device, *block, Role::kTemporary);
    }
    size = block->size;
    remove(extent, {address, *block}, record.time);
  } else if ((extent.flags & Extent::kForeign) != 0 ||
             (extent.source != Source::kObserved && size == 0)) {
    return;  // Another thread's; or the heap's or a plan's, and left out on purpose.
  } else if (state_.sees_all_threads && recent_free(device_at(extent.device), address) == address) {
    ++state_.anomalies.double_frees;
    return;
  } else if (size == 0) {
    ++state_.anomalies.unknown_frees;
    return;
  }

  DeviceState& device = device_at(extent.device);
  if (extent.source == Source::kObserved) recent_free(device, address) = address;
  device.freed += size;
  ++device.frees;
  scopes_.charge(stream, extent.device, -size);
}

Block* Blocks::find(const Record& record) {
  const Extent extent = Extent::unpack(record.payload[1]);
  const bool is_last = last_state_ != nullptr && extent.device == last_device_;
  if (!is_last && !state_.devices.contains(extent.device.index())) return nullptr;
  auto& blocks = device_at(extent.device).blocks;
  const auto entry = blocks.find({record.payload[0], extent.source});
  return entry == blocks.end() ? nullptr : &entry.value();
}

void Blocks::found(const Stream& stream, const Record& record) {
  if (find(record) != nullptr) return;
  const Extent extent = Extent::unpack(record.payload[1]);
  DeviceState& device = device_at(extent.device);
  const std::uint64_t address = record.payload[0];
  if (overlaps(device.heap_ranges, address, address + extent.size)) return alloc(stream, record);
  const bool borrowed = (extent.flags & Extent::kBorrowed) != 0;
  if (borrowed && lenders_.find(device, address, extent.size) != nullptr) return;
  if (recent_free(device, address) == address) {
    ++state_.anomalies.unseen_blocks;  // Its address was in use, so it is not that old.
    return;
  }
  if (borrowed) warn_of_borrowing(state_.warnings["borrowed_memory"]);
  lenders_.add(device, address);
  const Id origin = intern(with_extent({}, extent));
  device.blocks.emplace(BlockKey{address, extent.source},
                        Block{.size = extent.size, .requested = extent.size, .origin = origin});
  device.found += extent.size;
  scopes_.count_live(extent.device.index(), extent.size);
  bytes_of(device.found_by_role, Role::kOther) += extent.size;
  state_.live_by_origin[origin] += extent.size;
}

void Blocks::retag(const Stream& stream, const Record& record) {
  const Extent extent = Extent::unpack(record.payload[1]);
  const auto property = static_cast<trace::Property>(extent.flags);
  const trace::Word value = record.payload[2];
  Block* block = find(record);
  // A part of a block lends it a model's role, and neither its module nor its shape.
  if (extent.size != 0 && extent.device.is_cpu() && extent.source == Source::kObserved) {
    if (property != trace::Property::kRole) {
      if (block != nullptr && extent.size < block->requested) return;
    } else if (block == nullptr && value != static_cast<trace::Word>(Role::kInput)) {
      block = lenders_.find(device_at(extent.device), record.payload[0], extent.size);
    }
  }
  if (block == nullptr) return;
  switch (property) {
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
      set_role(device_at(extent.device), *block, static_cast<Role>(value));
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

void Blocks::take_segment(const Stream& stream, const Record& record) {
  const auto size = static_cast<std::int64_t>(record.payload[5]);
  if (size <= 0 || Extent::unpack(record.payload[1]).device.is_cuda()) return;
  PlacedBlock segment{record.payload[4], {.size = size}};
  take_from_heap(stream, segment, record.time);
}

void Blocks::out_of_memory(const Stream& stream, const Record& record) {
  const Extent extent = Extent::unpack(record.payload[0]);
  const DeviceState& device = device_at(extent.device);
  const Id origin = origin_of(stream, extent);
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
