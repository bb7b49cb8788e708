// One call of an outer op, with its arguments and results.
#pragma once

#include "findings/advice/program.h"

namespace opmem::report::advice {

/// A tensor that an op takes or returns.
struct Operand {
  const History::Argument* argument;
  std::span<const std::int64_t> sizes;
  std::span<const std::int64_t> strides;  // In elements.

  Index storage() const { return argument->storage; }
  int position() const { return argument->position; }
  bool is_weight() const {
    return argument->role == Role::kParameter || argument->role == Role::kBuffer;
  }
  int rank() const { return argument->rank; }
  std::int64_t byte_stride(int dim) const { return strides[dim] * argument->item_size; }
  /// Of the dimensions from this one on.
  std::int64_t elements(int from = 0) const;
};

class OpCall {
 public:
  OpCall(const Program& program, Index index);

  Index op;
  std::string_view name;  // Of one of PyTorch's own ops, "add" for aten::add_. Else empty.
  std::vector<Operand> inputs;
  std::vector<Operand> results;
  bool has_generator = false;  // It draws from one that is not the default.
  bool has_opaque = false;     // Some tensor is missing from the lists.

  std::span<const History::Argument> arguments() const { return arguments_; }
  /// By position in the op's schema.
  const Operand* input_at(int position) const;
  std::vector<std::int64_t> integers_at(int position) const;
  double number_at(int position, double otherwise = 0) const;
  std::vector<double> numbers() const;

  /// The inputs that it writes into, in place or as `out=`.
  std::vector<Operand> written() const;
  /// Its results only share its inputs' memory.
  bool is_view() const;
  bool draws_random_numbers() const;

 private:
  std::span<const History::Argument> arguments_;
  bool is_in_place_ = false;
};

/// A caveat about this op, with its name and line.
Caveat caveat_at(const Program& program, Index op, Caveat::Kind kind);

/// Whether a space-separated list has the word.
bool is_listed(std::string_view list, std::string_view word);

}  // namespace opmem::report::advice
