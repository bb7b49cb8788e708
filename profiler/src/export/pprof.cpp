// A memory profile for pprof.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "export/formats.h"
#include "export/pprof_writer.h"
#include "report/text.h"
#include "report/views.h"
#include "report/warnings.h"

namespace opmem::exports {
namespace {

using replay::Id;
using replay::State;

enum Value : std::size_t {
  kPeakSpace,
  kAllocSpace,
  kAllocObjects,
  kInuseSpace,
  kInuseObjects,
  kValues
};

constexpr std::array<PprofWriter::SampleType, kValues> kTypes = {{{"peak_space", "bytes"},
                                                                  {"alloc_space", "bytes"},
                                                                  {"alloc_objects", "count"},
                                                                  {"inuse_space", "bytes"},
                                                                  {"inuse_objects", "count"}}};

// An origin, a role, an owning module, and whether the blocks are older than the profile.
using Key = std::tuple<Id, Role, Id, bool>;
using Sums = std::map<Key, std::array<std::int64_t, kValues>>;

Key key_of(const replay::Block& block) {
  return {block.origin, block.role, block.module, block.is_preexisting()};
}

void add_device(const State& state, c10_mem::Device device, Sums& sums) {
  const replay::DeviceState& held = report::state_of(state, device);
  report::for_each_peak_block(held, [&](std::uint64_t, const replay::Block& block, bool) {
    sums[key_of(block)][kPeakSpace] += block.size;
  });
  for (const auto& [key, block] : held.blocks) {
    auto& values = sums[key_of(block)];
    values[kInuseSpace] += block.size;
    ++values[kInuseObjects];
    if (block.is_preexisting()) continue;
    values[kAllocSpace] += block.size;
    ++values[kAllocObjects];
  }
  for (Id origin = 0; origin < state.origins.size(); ++origin) {
    if (state.origins[origin].device != device.index()) continue;
    for (std::size_t role = 0; role < detail::kRoles; ++role) {
      const replay::Freed& freed = state.freed_by_origin[origin][role];
      if (freed.blocks == 0) continue;
      auto& values = sums[{origin, static_cast<Role>(role), 0, false}];
      values[kAllocSpace] += freed.bytes;
      values[kAllocObjects] += freed.blocks;
    }
  }
}

// Innermost first: the operators, the frames that called them, then the user's scopes.
std::vector<PprofWriter::Frame> stack_of(const State& state, const replay::Origin& origin) {
  const replay::Dictionary& names = state.dictionary;
  std::vector<PprofWriter::Frame> stack;
  const auto add_scope = [&](Id node) {
    stack.push_back({report::printable(report::name_of(state, node)), "", 0});
  };
  Id node = origin.node;
  for (; state.tree.nodes[node].op != 0; node = state.tree.keys[node].parent) add_scope(node);
  for (const Id id : report::frames_of(state, origin.node, origin.place.stack)) {
    const replay::Frame& frame = names.frames[id];
    stack.push_back({report::printable(names.texts[frame.function]),
                     report::printable(names.texts[frame.file]), frame.line});
  }
  for (; node != 0; node = state.tree.keys[node].parent) add_scope(node);
  if (stack.empty()) add_scope(0);
  return stack;
}

}  // namespace

void write_pprof(const Job& job, Output& output) {
  const State& state = job.first().state;
  Sums sums;
  for (const c10_mem::Device device : report::devices(state)) {
    if (job.options.device.value_or(device) == device) add_device(state, device, sums);
  }

  PprofWriter writer(output, kTypes);
  report::Attributor attributor(state);
  for (const auto& [key, values] : sums) {
    const auto& [id, role, module, preexisting] = key;
    const replay::Origin& origin = state.origins[id];
    const Attribution& owner = *attributor.of(
        {.ticket = preexisting ? 0U : 1U, .origin = id, .module = module, .role = role});
    const replay::Node& node = state.tree.nodes[origin.node];
    const Shapes shapes = report::shapes_of(state, node.op != 0 ? node.op : node.scope);
    writer.sample(
        preexisting ? std::vector<PprofWriter::Frame>{{owner.op, "", 0}} : stack_of(state, origin),
        values,
        {{"op", report::printable(owner.op)},
         {"device", report::device_at(origin.device).str()},
         {"role", std::string(to_string(role))},
         {"source", owner.source},
         {"module", report::printable(owner.module)},
         {"shapes", fmt::format("{}", shapes)}});
  }
  for (const Warning& warning : report::warnings(job.first())) {
    writer.comment(report::printable(warning.message));
  }
  writer.duration(state.time);
}

}  // namespace opmem::exports
