#include "findings/advice/evidence/op_call.h"

#include <numeric>

namespace opmem::report::advice {
namespace {

using ArgumentType = adapter::Argument::Type;

constexpr std::string_view kAten = "aten::";

}  // namespace

std::int64_t Operand::elements(int from) const {
  return std::accumulate(sizes.begin() + from, sizes.end(), std::int64_t{1}, std::multiplies<>());
}

OpCall::OpCall(const Program& program, Index index) : op(index) {
  const History& history = program.history;
  const auto part = [&](History::Arguments range) {
    return std::span(history.arguments).subspan(range.first, range.count);
  };
  const auto add = [&](const History::Argument& each, std::vector<Operand>& operands) {
    has_generator |= each.type == ArgumentType::kGenerator;
    has_opaque |= each.type == ArgumentType::kOpaque;
    if (each.type != ArgumentType::kTensor) return;
    const auto layout = std::span(history.layouts).subspan(each.layout);
    operands.push_back({&each, layout.first(each.rank), layout.subspan(each.rank, each.rank)});
  };
  arguments_ = part(program.op(op).arguments);
  for (const History::Argument& each : arguments_) add(each, inputs);
  for (const History::Argument& each : part(program.op(op).results)) add(each, results);

  const std::string_view whole = program.name_of(op);
  if (!whole.starts_with(kAten)) return;
  name = whole.substr(kAten.size());
  if (name.ends_with("__")) {
    is_in_place_ = name.starts_with("__i");
  } else if (name.ends_with('_')) {
    name.remove_suffix(1);
    is_in_place_ = !is_listed("requires_grad detach squeeze unsqueeze t transpose", name);
  }
}

const Operand* OpCall::input_at(int position) const {
  const auto found = std::find_if(inputs.begin(), inputs.end(),
                                  [&](const Operand& each) { return each.position() == position; });
  return found == inputs.end() ? nullptr : &*found;
}

std::vector<std::int64_t> OpCall::integers_at(int position) const {
  constexpr double kLargest = 1e18;
  std::vector<std::int64_t> found;
  for (const History::Argument& each : arguments_) {
    if (each.type == ArgumentType::kNumber && each.position == position)
      found.push_back(
          static_cast<std::int64_t>(std::abs(each.number) < kLargest ? each.number : kLargest));
  }
  return found;
}

double OpCall::number_at(int position, double otherwise) const {
  for (const History::Argument& each : arguments_) {
    if (each.type == ArgumentType::kNumber && each.position == position) return each.number;
  }
  return otherwise;
}

std::vector<double> OpCall::numbers() const {
  std::vector<double> found;
  for (const History::Argument& each : arguments_) {
    if (each.type == ArgumentType::kNumber) found.push_back(each.number);
  }
  return found;
}

std::vector<Operand> OpCall::written() const {
  std::vector<Operand> found;
  if (is_in_place_) {
    std::copy_if(inputs.begin(), inputs.end(), std::back_inserter(found),
                 [](const Operand& each) { return each.position() == 0; });
  } else if (!inputs.empty() && !results.empty() && inputs.back().position() > 0 &&
             inputs.back().storage() == results.back().storage() && !name.empty() &&
             !name.ends_with("_as") && name != "to") {
    found.push_back(inputs.back());
  }
  return found;
}

bool OpCall::is_view() const {
  const auto is_shared = [&](const Operand& result) {
    return std::any_of(inputs.begin(), inputs.end(),
                       [&](const Operand& input) { return input.storage() == result.storage(); });
  };
  return !name.empty() && !results.empty() &&
         std::all_of(results.begin(), results.end(), is_shared) && written().empty();
}

bool OpCall::draws_random_numbers() const {
  if (name.ends_with("dropout")) return number_at(1) > 0 && number_at(2, 1) != 0;
  if (name == "scaled_dot_product_attention") return number_at(4) > 0;
  if (name == "rrelu") return number_at(3) != 0;
  if (is_listed("lstm gru rnn_tanh rnn_relu", name)) return number_at(5) > 0 && number_at(6) != 0;
  return has_generator || name.starts_with("rand") ||
         is_listed(
             "bernoulli normal uniform multinomial poisson binomial exponential geometric cauchy "
             "log_normal _standard_gamma _sample_dirichlet",
             name);
}

Caveat caveat_at(const Program& program, Index op, Caveat::Kind kind) {
  return {kind, program.name_of(op), line_of(program.state, 0, program.stack_of(op))};
}

bool is_listed(std::string_view list, std::string_view word) {
  if (word.empty()) return false;
  for (std::size_t at = list.find(word); at != std::string_view::npos;
       at = list.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || list[at - 1] == ' ') && (end == list.size() || list[end] == ' ')) return true;
  }
  return false;
}

}  // namespace opmem::report::advice
