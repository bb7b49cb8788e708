// The adapter reads the targets that are on the host. For those on a device, this follows where
// they came from.
#include "findings/advice/evidence/ignored_targets.h"

namespace opmem::report::advice {
namespace {

bool repeats_each_sample(const Operand& targets, std::int64_t samples) {
  const double period = targets.argument->number;
  return period == 1 ||
         (period > 1 && samples > 0 &&
          std::fmod(static_cast<double>(targets.elements()) / static_cast<double>(samples),
                    period) == 0);
}

}  // namespace

IgnoredTargets::IgnoredTargets(const Program& program) {
  for (const Index op : program.outer_ops()) {
    const OpCall call(program, op);
    if (call.results.empty() || call.is_view()) continue;
    bool is_even =
        is_listed("argmax argmin multinomial zeros ones zeros_like ones_like", call.name) ||
        (is_listed("randint arange", call.name) && call.number_at(0) >= 0);
    if (is_listed("to clone contiguous reshape flatten roll pad cat stack repeat", call.name)) {
      is_even = std::all_of(call.inputs.begin(), call.inputs.end(), [&](const Operand& input) {
        return even_.contains(input.storage()) ||
               repeats_each_sample(input, input.rank() > 0 ? input.sizes[0] : 1);
      });
    } else if (is_listed("index index_select", call.name) && !call.inputs.empty()) {
      is_even = even_.contains(call.inputs.front().storage());
    }
    if (is_even && !call.has_opaque) {
      even_.insert(call.results.front().storage());
    } else {
      even_.erase(call.results.front().storage());
    }
  }
}

bool IgnoredTargets::weighs_samples_equally(const OpCall& loss, std::int64_t batch) const {
  const Operand* const targets = loss.input_at(1);
  if (targets == nullptr) return false;
  if (targets->rank() == loss.inputs.front().rank()) return true;  // They are probabilities.
  if (loss.input_at(2) != nullptr) return false;                   // The classes have weights.
  if (targets->argument->number != 0) return repeats_each_sample(*targets, batch);
  return loss.number_at(4, kUsualIgnoreIndex) == kUsualIgnoreIndex &&
         even_.contains(targets->storage());
}

}  // namespace opmem::report::advice
