#include "call.h"

#include <algorithm>
#include <cstring>

#include "guesses.h"
#include "observer.h"

namespace opmem::virtual_gpu {
namespace {

bool overwrites_self(const c10::OperatorHandle& op) {
  constexpr std::array kFills{"aten::copy_",    "aten::fill_",   "aten::zero_",
                              "aten::uniform_", "aten::normal_", "aten::random_"};
  return std::find(kFills.begin(), kFills.end(), op.schema().name()) != kFills.end();
}

// These write to arguments that their schemas call inputs.
bool writes_unannounced(const std::string& name) {
  return name.starts_with("c10d::") || name == "aten::cudnn_batch_norm";
}

}  // namespace

Call::Call(c10::OperatorHandle op, c10::ArrayRef<const c10::IValue> arguments, Call* caller)
    : op_(std::move(op)),
      arguments_(arguments.begin(), arguments.end()),
      caller_(caller),
      computable_(op_.schema().name().starts_with("aten::") &&
                  op_.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU)),
      after_launch_(caller != nullptr && (caller->launched_ || caller->after_launch_)) {
  if (after_launch_) trust_ = Trust::kGuessed;
  {
    const Backstage backstage;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      for_each_tensor(arguments_[i], [&](const at::Tensor& tensor) { take_argument(tensor, i); });
    }
    for (Target& target : targets_) {
      if (computable_ && !target.is_overwritten) target.before = on_host(target.tensor).clone();
    }
  }
  doubt_timed_choice(op_);
  doubt_message(op_);
  count_ = result_count(op_, arguments_, trust_);
}

void Call::take_argument(const at::Tensor& tensor, std::size_t index) {
  const bool is_cheap = is_plain(tensor) && is_small(tensor);
  computable_ &= is_cheap;
  const c10::Argument& argument = op_.schema().arguments()[index];
  const bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
  const bool is_overwritten = argument.is_out() || (index == 0 && overwrites_self(op_));
  if (is_written && is_plain(tensor)) targets_.push_back({tensor, is_overwritten});
  if (is_overwritten) return;
  if (!is_cheap) {
    trust_ = Trust::kStale;
    return;
  }
  const Trust trust = trust_in(tensor);
  if (trust == Trust::kStale) {
    set_to_zero(tensor);
    if (covers_storage(tensor)) set_trust(tensor, Trust::kGuessed);
  }
  trust_ = std::min(trust_, std::max(trust, Trust::kGuessed));
}

void Call::read_back(void* host, std::size_t bytes) {
  for (const Call* call = this; call != nullptr; call = call->caller_) {
    if (call->count_ && bytes <= sizeof(std::int64_t)) {
      std::memcpy(host, &*call->count_, bytes);  // The low bytes come first.
      return;
    }
  }
  if (trust_ == Trust::kStale) opmem_virtual_gpu_blank(host, bytes);
  if (trust_ != Trust::kKnown || launched_) {
    opmem_virtual_gpu_doubt(Doubt::kGuess, "reads a value that was not computed");
  }
  if (bytes > kMaxCopiedBytes) launched_ = true;  // The copy is still to be made.
}

bool Call::is_argument(const at::Tensor& tensor) const {
  bool found = false;
  for (const c10::IValue& value : arguments_) {
    for_each_tensor(value, [&](const at::Tensor& argument) {
      found |= is_plain(argument) && argument.is_alias_of(tensor);
    });
  }
  return found;
}

bool Call::compute(std::span<const at::Tensor> results) {
  const auto is_cheap = [](const at::Tensor& tensor) {
    return !tensor.defined() || (is_plain(tensor) && is_small(tensor));
  };
  if (!computable_ || !std::all_of(results.begin(), results.end(), is_cheap)) return false;
  try {
    for (const Target& target : targets_) {
      if (target.before.defined()) on_host(target.tensor).copy_(target.before);
    }
    const std::vector<at::Tensor> values = run_on_host(op_, arguments_);
    if (values.size() != results.size()) return false;
    for (std::size_t i = 0; i < results.size(); ++i) {
      // Each side may leave out a result that nobody asked for.
      if (results[i].numel() == 0 || values[i].numel() == 0 || is_argument(results[i])) continue;
      if (values[i].sizes() != results[i].sizes()) return false;
      on_host(results[i]).copy_(values[i]);
    }
    return true;
  } catch (const std::exception&) {
    return false;  // The CPU lacks the type, or dislikes a guessed input.
  }
}

void Call::settle(const at::Tensor& tensor, bool is_overwritten, bool computed) const {
  if (!is_on_card(tensor)) return;
  if (!is_small(tensor)) return set_trust(tensor, Trust::kStale);
  if (!computed && is_overwritten) set_to_zero(tensor);
  const Trust written = computed ? trust_ : Trust::kGuessed;
  set_trust(tensor, covers_storage(tensor) ? written : std::min(written, trust_in(tensor)));
}

void Call::finish(std::span<const c10::IValue> returned) {
  const c10::FunctionSchema& schema = op_.schema();
  if (returned.size() < schema.returns().size()) return;
  const std::vector<at::Tensor> results = tensors_in(returned.last(schema.returns().size()));
  const Backstage backstage;
  if (writes_unannounced(schema.name())) {
    for (const c10::IValue& value : arguments_) {
      for_each_tensor(value, [&](const at::Tensor& tensor) { settle(tensor, false, false); });
    }
  }
  if (launched_) {
    const bool computed = compute(results);
    for (const Target& target : targets_) settle(target.tensor, target.is_overwritten, computed);
    for (const at::Tensor& result : results) {
      if (!is_on_card(result) || is_argument(result)) continue;
      set_trust(result, Trust::kKnown);  // If its storage is larger, nothing else is in it.
      settle(result, true, computed);
    }
    if (!computed || trust_ < Trust::kRouted) improve_guess(op_, arguments_, results, computed);
  } else if (schema.name() == "aten::empty" || schema.name() == "aten::empty_strided") {
    // Any bytes are right for these, and a program may fill them piece by piece.
    if (!is_on_card(results[0]) || !is_small(results[0])) return;
    set_to_zero(results[0]);
    set_trust(results[0], Trust::kKnown);
  }
}

}  // namespace opmem::virtual_gpu
