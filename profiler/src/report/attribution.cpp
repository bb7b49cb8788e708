#include "report/attribution.h"

#include <fmt/format.h>

namespace opmem::report {

c10_mem::Device device_at(std::int32_t index) {
  return index < 0 ? c10_mem::kCPU : c10_mem::Device::cuda(index);
}

const replay::DeviceState& state_of(const State& state, c10_mem::Device device) {
  static const auto* const unused = new replay::DeviceState;
  const auto found = state.devices.find(device.index());
  return found == state.devices.end() ? *unused : found->second;
}

std::string name_of(const State& state, Id node) {
  return node == 0 ? kOutsideScopes : state.dictionary.texts[state.tree.nodes[node].name];
}

Shapes shapes_of(const State& state, Id node) {
  const replay::Site& site = state.dictionary.sites[state.tree.keys[node].site];
  const std::vector<std::int64_t> flat = state.dictionary.numbers(site.shapes);
  Shapes shapes;
  for (auto next = flat.begin(); next != flat.end();) {
    const std::int64_t declared = *next++;
    const std::int64_t rank = std::clamp<std::int64_t>(declared, 0, flat.end() - next);
    shapes.emplace_back(next, next + rank);
    next += rank;
  }
  return shapes;
}

std::vector<Id> frames_of(const State& state, Id node, Id stack) {
  const replay::Dictionary& names = state.dictionary;
  std::vector<Id> frames;
  // A C++ scope that began under another interpreter stack is not inside this one.
  for (; node != 0 && state.tree.keys[node].place.stack == stack;
       node = state.tree.keys[node].parent) {
    if (const Id location = names.sites[state.tree.keys[node].site].location) {
      frames.push_back(location);
    }
  }
  for (; stack != 0; stack = names.stacks[stack].caller)
    frames.push_back(names.stacks[stack].frame);
  return frames;
}

std::string frame_text(const State& state, Id frame) {
  const replay::Dictionary& names = state.dictionary;
  const auto& [file, function, line, library] = names.frames[frame];
  return fmt::format("{}({}): {}", names.texts[file], line, names.texts[function]);
}

std::string line_of(const State& state, Id node, Id stack) {
  const replay::Dictionary& names = state.dictionary;
  const std::vector<Id> frames = frames_of(state, node, stack);
  if (frames.empty()) return kUnknown;
  const auto own = std::find_if(frames.begin(), frames.end(),
                                [&](Id frame) { return names.frames[frame].library == 0; });
  const replay::Frame& frame = names.frames[own != frames.end() ? *own : frames.front()];
  return fmt::format("{}:{}", names.texts[frame.file], frame.line);
}

std::string op_of(const State& state, const replay::Origin& origin) {
  const replay::Node& node = state.tree.nodes[origin.node];
  return name_of(state, node.op != 0 ? node.op : node.scope);
}

const std::shared_ptr<const Attribution>& Attributor::of(const replay::Block& block) {
  auto& known = known_[{block.origin, block.name, block.module, block.tensor,
                        static_cast<Id>(block.role), block.is_preexisting() ? 1U : 0U}];
  if (!known) known = std::make_shared<const Attribution>(describe(block));
  return known;
}

Attribution Attributor::describe(const replay::Block& block) const {
  const replay::Dictionary& names = state_.dictionary;
  const replay::Origin& origin = state_.origins[block.origin];
  Attribution result{
      .op = op_of(state_, origin),
      .scope = name_of(state_, state_.tree.nodes[origin.node].scope),
      .module = names.texts[block.module != 0 ? block.module : origin.place.module],
      .line = line_of(state_, origin.node, origin.place.stack),
      .role = block.role,
      .tag = names.texts[names.tags[origin.tag].path],
      .shape = kUnknown,
      .stack = {},
      .scopes = {},
      .source = block.is_preexisting() ? "preexisting" : kSourceNames[origin.source_code],
  };
  for (const Id frame : frames_of(state_, origin.node, origin.place.stack)) {
    result.stack.push_back(frame_text(state_, frame));
  }
  for (Id node = origin.node; node != 0; node = state_.tree.keys[node].parent) {
    result.scopes.push_back(name_of(state_, node));
  }
  if (block.is_preexisting()) result.op = result.scope = result.line = kPreexisting;
  if (block.name != 0) result.tag += (result.tag.empty() ? "" : ":") + names.texts[block.name];
  if (result.tag.empty()) result.tag = kUnknown;
  if (result.module.empty()) result.module = kUnknown;
  if (block.tensor != 0) {
    const replay::Tensor& tensor = names.tensors[block.tensor];
    result.shape = fmt::format("{}[{}]", names.texts[tensor.dtype],
                               fmt::join(names.numbers(tensor.shape), ","));
  }
  return result;
}

}  // namespace opmem::report
