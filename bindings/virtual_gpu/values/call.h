// One call of an operator that involves the card.
#pragma once

#include <optional>

#include "host.h"
#include "trust.h"

namespace opmem::virtual_gpu {

/// Most operators leave their work to others. One that launches a kernel itself has results that
/// nothing wrote: when it ends, they are computed on the host if all is small, or else guessed.
class Call {
 public:
  Call(c10::OperatorHandle op, c10::ArrayRef<const c10::IValue> arguments, Call* caller);

  Call* caller() const { return caller_; }

  void note_launch() { launched_ = true; }
  void read_back(void* host, std::size_t bytes);
  /// `returned` ends with the results, unless the operator threw.
  void finish(std::span<const c10::IValue> returned);

 private:
  struct Target {
    at::Tensor tensor;
    bool is_overwritten;     // As opposed to updated.
    at::Tensor before = {};  // Operators inside this one may update it too.
  };

  void take_argument(const at::Tensor& tensor, std::size_t index);
  bool is_argument(const at::Tensor& tensor) const;
  bool compute(std::span<const at::Tensor> results);
  void settle(const at::Tensor& tensor, bool is_overwritten, bool computed) const;

  c10::OperatorHandle op_;
  std::vector<c10::IValue> arguments_;
  Call* caller_;
  std::vector<Target> targets_;  // The arguments that it writes to.
  Trust trust_ = Trust::kKnown;
  bool computable_;
  bool launched_ = false;
  bool after_launch_;  // A caller's kernel should have written to our inputs.
  std::optional<std::int64_t> count_;
};

}  // namespace opmem::virtual_gpu
