// The parts of XLA's HloModuleProto and BufferAssignmentProto that a plan needs.
#pragma once

#include <opmem/detail/compiled.h>

#include <map>

namespace opmem::jax_adapter {

using Id = std::int64_t;

struct Shape {
  int element_type = 0;
  adapter::Extents extents;
  std::vector<Shape> elements;  // Of a tuple.
};

struct Instruction {
  std::string opcode;
  Shape shape;
  std::string op_name;  // "jit(f)/while/body/dot_general"
  std::size_t frame = 0;
  std::vector<Id> operands;
  std::vector<Id> callees;
  Id number = 0;  // Of a parameter, or of the element that is taken from a tuple.
  std::vector<Id> users;
  std::optional<Id> inside;  // The instruction that runs its computation.
};

struct Computation {
  std::vector<Id> instructions;
  std::vector<Id> schedule;  // Empty for one that runs inside a kernel, such as a fusion's.
  Id root = 0;
};

struct Module {
  std::map<Id, Instruction> instructions;
  std::map<Id, Computation> computations;
  Id entry = 0;
  std::vector<adapter::Plan::Frame> frames;
};

/// One array in an instruction's result.
struct Location {
  Id instruction = 0;
  std::vector<Id> index;

  auto operator<=>(const Location&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Slice {
  Id value = 0;
  std::size_t offset = 0;
  std::size_t size = 0;
};

struct Allocation {
  std::size_t size = 0;
  bool is_parameter = false;
  bool is_output = false;
  bool is_tuple = false;
  bool is_static = false;  // A constant, or on a kernel's stack.
  Id parameter_number = 0;
  std::vector<Slice> slices;
};

struct Assignment {
  std::map<Id, Location> values;        // Where each is defined.
  std::vector<Allocation> allocations;  // Without those that are offloaded to the host.
};

/// These throw std::exception for bytes that are no such message.
Module read_module(std::string_view bytes);
Assignment read_assignment(std::string_view bytes);
/// The module and the assignment in an HloProto.
std::pair<std::string_view, std::string_view> split_dump(std::string_view bytes);

}  // namespace opmem::jax_adapter
