#include "import/torch_profiler/profiler_blocks.h"

#include <algorithm>
#include <utility>

namespace opmem::imports {
namespace {

// The CPU's sums count only what some profile saw, and leave out shared memory.
bool has_sums(const MemoryEvent& event) { return !event.device.is_cpu() && event.in_use >= 0; }

}  // namespace

// A free takes the latest live block of its size.
std::uint64_t ProfilerBlocks::make_up_address(DeviceBlocks& blocks, std::int64_t bytes) {
  constexpr int kRoomBits = 32;
  std::vector<std::uint64_t>& alike = blocks.unaddressed[std::abs(bytes)];
  if (bytes > 0 || alike.empty()) alike.push_back(++made_up_ << kRoomBits);
  const std::uint64_t address = alike.back();
  if (bytes < 0) alike.pop_back();
  return address;
}

void ProfilerBlocks::survey(MemoryEvent& event) {
  DeviceBlocks& blocks = devices_[event.device];
  if (!event.failed) blocks.net += event.bytes;
  if (has_sums(event)) {
    if (!blocks.at_start) blocks.at_start = {event.in_use - blocks.net, event.reserved};
    blocks.most_counted = std::max({blocks.most_counted, blocks.at_start->in_use, event.in_use});
  }
  blocks.most_net = std::max(blocks.most_net, blocks.net);
  if (event.failed) return;
  if (!event.address) event.address = make_up_address(blocks, event.bytes);
  const auto [entry, is_new] = blocks.is_live.try_emplace(*event.address, false);
  const bool was_live = std::exchange(entry.value(), event.bytes > 0);
  if (event.bytes > 0 || was_live) return;
  if (is_new) {
    blocks.older.emplace_back(*event.address, -event.bytes);
  } else {
    is_incomplete_ = true;
    blocks.net -= std::exchange(event.bytes, 0);
  }
}

void ProfilerBlocks::write_older(ThreadWriter& out) {
  for (const auto& [device, blocks] : devices_) {
    const auto found = [&, device = device](std::uint64_t address, std::int64_t size) {
      out.write<trace::Kind::kFound>(address, out.extent(size, device, trace::Extent::kListed));
    };
    std::int64_t rest = blocks.at_start ? blocks.at_start->in_use : 0;
    for (const auto& [address, size] : blocks.older) {
      found(address, size);
      rest -= size;
    }
    if (!blocks.at_start) continue;
    // Memory that no event mentions is known only as a total, so it becomes one block at an unused
    // address.
    if (rest > 0) {
      found(1, rest);
      const std::uint32_t name = out.text("older blocks, as one sum");
      const auto property = static_cast<int>(trace::Property::kName);
      out.write<trace::Kind::kLabel>(1, out.extent(0, device, property), name);
    }
    is_incomplete_ |= rest < 0 || blocks.most_counted != blocks.at_start->in_use + blocks.most_net;
    if (blocks.at_start->reserved <= 0) continue;
    out.pool(device, *blocks.at_start);
    out.write<trace::Kind::kPoolParts>(out.extent(0, device, trace::Extent::kListed), 0);
  }
}

void ProfilerBlocks::write(const MemoryEvent& event, ThreadWriter& out) {
  if (event.bytes == 0) return;
  const bool is_pooled = has_sums(event) && event.reserved > 0;
  const bool allocates = event.bytes > 0 && !event.failed;
  const trace::Word extent = out.extent(std::abs(event.bytes), event.device,
                                        allocates && is_pooled ? trace::Extent::kPooled : 0);
  if (event.bytes < 0) out.write<trace::Kind::kFree>(*event.address, extent);
  if (is_pooled) out.pool(event.device, {event.in_use, event.reserved});
  if (allocates) out.write<trace::Kind::kAlloc>(*event.address, extent);
  if (event.failed) out.write<trace::Kind::kOutOfMemory>(extent);
}

void ProfilerBlocks::warn(ThreadWriter& out) const {
  if (made_up_ != 0) {
    out.warn(
        "no_addresses",
        "the trace is from a PyTorch that gave neither addresses nor totals: each free is "
        "paired with the latest block of its size, and older blocks that stay live are missing");
  }
  if (is_incomplete_) {
    out.warn("incomplete_history",
             "the trace lacks some allocations or frees, as those of a thread that torch.profiler "
             "did not follow: the peak may be wrong");
  }
}

}  // namespace opmem::imports
