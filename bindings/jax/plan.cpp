#include "plan.h"

#include <algorithm>

#include "lifetimes.h"

namespace opmem::jax_adapter {
namespace {

using adapter::Plan;

// By XLA's PrimitiveType. Tuples, tokens and the like have no name.
std::string dtype_of(const Shape& shape) {
  constexpr std::array kNames = {"",     "bool", "i8",   "i16",    "i32",      "i64", "u8", "u16",
                                 "u32",  "u64",  "f16",  "f32",    "f64",      "",    "",   "c64",
                                 "bf16", "",     "c128", "f8e5m2", "f8e4m3fn", "i4",  "u4"};
  const auto type = static_cast<std::size_t>(shape.element_type);
  return type < kNames.size() ? kNames[type] : "other";
}

class PlanBuilder {
 public:
  PlanBuilder(const Module& module, const Assignment& assignment)
      : module_(module), assignment_(assignment), schedule_(module, assignment) {}

  Plan build(std::string name, std::span<const adapter::FrameInfo> compiled_under) {
    plan_.name = std::move(name);
    add_frames(compiled_under);
    add_arguments();
    add_results();
    add_temporaries();
    return std::move(plan_);
  }

 private:
  void add_frames(std::span<const adapter::FrameInfo> compiled_under) {
    for (Plan::Frame frame : module_.frames) {
      frame.caller = frame_numbers_[frame.caller];
      const auto is_same = [&](const adapter::FrameInfo& outer) {
        return outer.line == frame.info.line && outer.function == frame.info.function &&
               outer.file == frame.info.file;
      };
      const bool is_outside =
          frame.caller == 0 && std::any_of(compiled_under.begin(), compiled_under.end(), is_same);
      if (!is_outside) plan_.frames.push_back(std::move(frame));
      frame_numbers_.push_back(is_outside ? 0 : plan_.frames.size());
    }
  }

  void add_arguments() {
    std::multimap<Id, const Allocation*> in_order;
    for (const Allocation& allocation : assignment_.allocations) {
      if (allocation.is_parameter) in_order.emplace(allocation.parameter_number, &allocation);
    }
    for (const auto& [number, allocation] : in_order) {
      const std::vector<Lifetime> blocks = schedule_.lifetimes(*allocation);
      if (blocks.empty()) continue;
      add_buffer(blocks.front().made_at, allocation->size);
      plan_.buffers.back().place = number;
    }
    plan_.arguments = plan_.buffers.size();
  }

  // The runtime allocates them before the first op, and may keep temporaries in them meanwhile.
  void add_results() {
    std::multimap<std::vector<Id>, const Allocation*> in_order;
    for (const Allocation& allocation : assignment_.allocations) {
      if (!allocation.is_output || allocation.is_parameter || allocation.is_static ||
          allocation.is_tuple)
        continue;
      in_order.emplace(schedule_.result_index(allocation), &allocation);
    }
    for (const auto& [index, allocation] : in_order) {
      const std::vector<Lifetime> blocks = schedule_.lifetimes(*allocation);
      if (blocks.empty()) continue;
      plan_.steps.push_back({add_buffer(blocks.back().made_at, allocation->size), true});
      plan_.buffers.back().place = index.empty() ? 0 : index.front();
      plan_.requests.push_back(allocation->size);
    }
    plan_.results = plan_.steps_to_peak = plan_.steps.size();
  }

  void add_temporaries() {
    std::size_t reserved = 0;
    std::multimap<std::pair<std::size_t, bool>, std::size_t> in_order;  // At one time, frees first.
    for (const Allocation& allocation : assignment_.allocations) {
      if (allocation.is_output || allocation.is_parameter || allocation.is_static) continue;
      reserved += allocation.size;
      plan_.requests.push_back(allocation.size);
      for (const Lifetime& block : schedule_.lifetimes(allocation)) {
        const std::size_t buffer = add_buffer(block.made_at, block.size);
        in_order.emplace(std::pair(block.start, true), buffer);
        in_order.emplace(std::pair(block.end, false), buffer);
      }
    }
    std::size_t live = 0;
    std::size_t peak = 0;
    for (const auto& [when, buffer] : in_order) {
      plan_.steps.push_back({buffer, when.second});
      live = when.second ? live + plan_.buffers[buffer].size : live - plan_.buffers[buffer].size;
      if (live > peak) plan_.steps_to_peak = plan_.steps.size();
      peak = std::max(peak, live);
    }
    if (peak > reserved) throw std::invalid_argument("its buffers do not fit their allocation");
    plan_.padding = reserved - peak;
  }

  std::size_t add_buffer(const Location& location, std::size_t size) {
    const Shape* shape = &module_.instructions.at(location.instruction).shape;
    for (const Id element : location.index) shape = &shape->elements.at(element);
    const auto [op, is_new] = ops_.try_emplace(location.instruction, plan_.ops.size());
    if (is_new) plan_.ops.push_back(op_of(module_.instructions.at(location.instruction)));
    const std::size_t offset =
        plan_.buffers.empty() ? 0 : plan_.buffers.back().offset + plan_.buffers.back().size;
    plan_.buffers.push_back({size, dtype_of(*shape), shape->extents, op->second, offset});
    return plan_.buffers.size() - 1;
  }

  Plan::Op op_of(const Instruction& instruction) const {
    const Instruction& own = written(instruction);
    const Instruction* placed = &own;
    // What the compiler adds, such as a copy, takes the line of the op before it, or else after.
    for (const auto way : {&Instruction::operands, &Instruction::users}) {
      const Instruction* near = &instruction;
      for (int hops = 0; hops < kMaxHops && placed->frame == 0 && !(near->*way).empty(); ++hops) {
        near = &module_.instructions.at((near->*way).front());
        if (written(*near).frame != 0) placed = &written(*near);
      }
    }
    const std::string& name = instruction.op_name.empty() ? own.op_name : instruction.op_name;
    const std::size_t slash = placed->op_name.rfind('/');
    Plan::Op op{
        .name = name.empty() ? own.opcode : name.substr(name.rfind('/') + 1),
        .module = slash == std::string::npos ? plan_.name : placed->op_name.substr(0, slash),
        .frame = frame_numbers_.at(checked_frame(*placed)),
        .inputs = {}};
    for (const Id operand : instruction.operands)
      op.inputs.push_back(module_.instructions.at(operand).shape.extents);
    return op;
  }

  // JAX traces the ops that slice and stack for a scan once, with the line of the first scan that
  // has their shapes. The loop has the right one.
  std::size_t checked_frame(const Instruction& placed) const {
    if (placed.op_name.find("while/body/jit(dynamic_") == std::string::npos) return placed.frame;
    const Instruction* outer = &placed;
    while (outer->inside && outer->opcode != "while")
      outer = &module_.instructions.at(*outer->inside);
    return outer->opcode == "while" ? outer->frame : placed.frame;
  }

  // For a fusion with no line: the last op fused into it that has one, or else the last.
  const Instruction& written(const Instruction& instruction) const {
    if (instruction.frame != 0 || instruction.opcode != "fusion") return instruction;
    const Computation& fused = module_.computations.at(instruction.callees.at(0));
    const auto last = std::find_if(fused.instructions.rbegin(), fused.instructions.rend(),
                                   [&](Id id) { return module_.instructions.at(id).frame != 0; });
    return module_.instructions.at(last != fused.instructions.rend() ? *last : fused.root);
  }

  static constexpr int kMaxHops = 8;

  const Module& module_;
  const Assignment& assignment_;
  Schedule schedule_;
  Plan plan_;
  std::vector<std::size_t> frame_numbers_{0};  // The plan's, by the module's.
  std::map<Id, std::size_t> ops_;              // By instruction.
};

}  // namespace

Plan make_plan(std::string name, const Module& module, const Assignment& assignment,
               std::span<const adapter::FrameInfo> compiled_under) {
  return PlanBuilder(module, assignment).build(std::move(name), compiled_under);
}

}  // namespace opmem::jax_adapter
