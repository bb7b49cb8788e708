#include "findings/advice/evidence/batch_flow.h"

namespace opmem::report::advice {
namespace {

using FlowKind = Dependence::Kind;

constexpr std::pair<std::int64_t, std::int64_t> kAllStrides = {
    0, std::numeric_limits<std::int64_t>::max()};

Dependence entangled(Obstacle obstacle, Index op) {
  return {.kind = FlowKind::kEntangled, .obstacle = obstacle, .op = op};
}

Dependence per_sample_at(std::int64_t stride) {
  return {.kind = FlowKind::kPerSample, .sample_stride = stride};
}

// -1 if it has none.
int dim_with(const Dimensions::Labels& labels, int label) {
  const auto found = std::find(labels.begin(), labels.end(), label);
  return found == labels.end() || label == Dimensions::kMixed
             ? -1
             : static_cast<int>(found - labels.begin());
}

bool is_division(std::string_view name) { return is_listed("div true_divide", name); }

}  // namespace

BatchFlow::BatchFlow(const Program& program, std::int64_t rounds_per_step)
    : program_(program),
      targets_(program),
      rounds_per_step_(static_cast<double>(rounds_per_step)) {}

void BatchFlow::begin_round(std::int64_t batch) {
  ++round_;
  batch_ = batch;
  host_read_ = 0;
}

bool BatchFlow::is_model_state(const Operand& operand) const {
  const History::Life& life = program_.life(operand.argument->life);
  return operand.is_weight() || life.block.role == Role::kParameter ||
         life.block.role == Role::kBuffer || (!life.batch && (life.leaf || life.attribute != 0));
}

// What an earlier round's model made stays as it is. Any other older tensor is data.
Dependence& BatchFlow::entry(const Operand& operand) {
  Dependence& known = storages_[operand.storage()];
  if (known.round == round_ || known.is_step_total) return known;
  if (known.is_from_model && known.kind != FlowKind::kNone) {
    known.is_from_earlier_batch = true;
  } else if (is_model_state(operand)) {
    known = {.varies = {kAllStrides}, .is_from_model = true};
  } else if (!known.is_from_model && !known.is_arange) {
    known = {.is_data = true};
  }
  known.round = round_;
  return known;
}

const Dependence& BatchFlow::of(const Operand& operand) { return entry(operand); }

// The model's input, and any data with as many rows, such as targets, would be split with it.
void BatchFlow::seed(const Operand& operand) {
  Dependence& known = entry(operand);
  if (known.kind != FlowKind::kNone || operand.rank() == 0 || operand.sizes[0] != batch_ ||
      operand.byte_stride(0) <= 0)
    return;
  if (!operand.argument->batch && !program_.life(operand.argument->life).batch &&
      (!known.is_data || known.is_from_model || varies_along(operand, 0)))
    return;
  known.kind = FlowKind::kPerSample;
  known.sample_stride = operand.byte_stride(0);
}

// Nothing if the view has only some of the samples, or spreads them over several dimensions.
std::optional<BatchFlow::Axis> BatchFlow::axis_of(const Operand& operand) {
  const std::int64_t stride = entry(operand).sample_stride;
  for (int dim = 0; dim < operand.rank(); ++dim) {
    const std::int64_t step = operand.byte_stride(dim);
    if (step <= 0 || stride < step || stride % step != 0) continue;
    const std::int64_t inner = stride / step;
    if (operand.sizes[dim] >= inner && operand.sizes[dim] % inner == 0 &&
        operand.sizes[dim] / inner % batch_ == 0)
      return Axis{dim, inner};
  }
  return {};
}

bool BatchFlow::varies_along(const Operand& operand, int dim) {
  const std::int64_t step = operand.byte_stride(dim);
  const auto& varies = entry(operand).varies;
  return operand.sizes[dim] > 1 && step != 0 &&
         std::any_of(varies.begin(), varies.end(), [&](const auto& range) {
           return step < range.second && range.first < step * operand.sizes[dim];
         });
}

bool BatchFlow::is_inside(const OpCall& call, std::string_view file,
                          std::string_view function) const {
  const replay::Frame* const frame = program_.frame_in(program_.stack_of(call.op), file);
  return frame != nullptr && program_.text(frame->function) == function;
}

void BatchFlow::follow(const OpCall& call, bool has_model_begun) {
  if (call.name == "lift_fresh" && !call.inputs.empty())  // Python has filled it.
    entry(call.inputs.front()) = {.is_data = true, .round = round_};
  for (const Operand& input : call.inputs) seed(input);
  if (call.is_view()) {
    for (const Operand& result : call.results) seed(result);
    return;
  }
  if (call.results.empty()) return follow_read(call, has_model_begun);

  const std::optional<Dimensions> dims = dimensions_of(call, [&](const Operand& index) {
    return entry(index).is_arange &&
           std::all_of(index.strides.begin(), index.strides.end(), [&](std::int64_t stride) {
             return stride == 1 || stride == 0 || stride == index.elements();
           });
  });
  std::vector<Dependence> found;
  for (std::size_t result = 0; result < call.results.size(); ++result) {
    Dependence& made = found.emplace_back(result_of(call, dims, result));
    // A sample that has as many features as the batch has samples was taken for a batch.
    if (!has_model_begun && made.kind == FlowKind::kPerSample && call.name == "stack" &&
        call.number_at(1) == 0 && std::ssize(call.inputs) == batch_)
      made = {.is_data = true};
    made.round = round_;
    made.is_from_model = has_model_begun && program_.op(call.op).module != 0;
    if (is_constant_factory(call.name)) continue;
    for (const Operand& input : call.inputs) {
      made.is_from_model |= entry(input).is_from_model;
      made.is_from_earlier_batch |= entry(input).is_from_earlier_batch;
    }
  }
  for (std::size_t result = 0; result < found.size(); ++result)
    storages_[call.results[result].storage()] = std::move(found[result]);
}

// A library's test, such as whether a mask is all ones, only picks a faster way to the same values.
// Before the model, single samples are read to load them.
void BatchFlow::follow_read(const OpCall& call, bool has_model_begun) {
  if (call.inputs.empty() ||
      !is_listed("item _local_scalar_dense is_nonzero equal allclose", call.name))
    return;
  const Dependence& read = entry(call.inputs.front());
  const replay::Dictionary& names = program_.state.dictionary();
  const bool is_library_test = call.inputs.front().argument->item_size == 1 &&
                               names.frames[names.stacks[program_.stack_of(call.op)].frame].library;
  if (read.kind == FlowKind::kNone || read.is_from_earlier_batch || is_library_test ||
      (read.kind == FlowKind::kPerSample && !has_model_begun))
    return;
  host_read_ = call.op;
}

Dependence BatchFlow::result_of(const OpCall& call, const std::optional<Dimensions>& dims,
                                std::size_t result) {
  if (is_constant_factory(call.name)) {
    // A kernel that is no op may fill it.
    const bool is_exposed =
        program_.life(call.results[result].argument->life).block.has(replay::Block::kExposed);
    return is_exposed && program_.op(call.op).module != 0 ? entangled(Obstacle::kUnknownOp, call.op)
                                                          : Dependence{};
  }
  if (call.results[result].rank() == 0 && program_.loop() == Loop::kTrainer &&
      is_inside(call, "/transformers/trainer.py", "_get_num_items_in_batch"))
    return {.is_step_total = true};

  bool has_samples = false;
  Index total = 0;
  for (std::size_t each = 0; each < call.inputs.size(); ++each) {
    if (dims && std::ssize(dims->inputs[each]) != call.inputs[each].rank()) continue;
    const Dependence& input = entry(call.inputs[each]);
    if (input.kind == FlowKind::kEntangled) return input;
    has_samples |= input.kind == FlowKind::kPerSample;
    if (input.kind == FlowKind::kMean || input.kind == FlowKind::kSum) total = input.op;
  }
  if (total != 0)
    return has_samples ? entangled(Obstacle::kCombinesSamples, total) : from_totals(call);
  if (!has_samples) return without_batch(call, dims, result);
  if (host_read_ != 0) return entangled(Obstacle::kReadByHost, host_read_);
  if (is_reshape(call.name)) return reshaped(call);
  return dims ? from_samples(call, *dims, result) : entangled(Obstacle::kUnknownOp, call.op);
}

Dependence BatchFlow::without_batch(const OpCall& call, const std::optional<Dimensions>& dims,
                                    std::size_t result) {
  const Operand& made = call.results[result];
  if (made.rank() == 0 && scales_by_size(call)) return entangled(Obstacle::kScalesBySize, call.op);
  const bool is_drawn = call.draws_random_numbers();
  Dependence found{.is_data = call.has_opaque || is_drawn};
  bool any_varies = call.inputs.empty() && !found.is_data;
  for (const Operand& input : call.inputs) {
    found.is_data |= entry(input).is_data;
    any_varies |= !entry(input).varies.empty();
  }
  const std::vector<double> numbers = call.numbers();
  if (call.name == "arange") {
    const auto count = static_cast<double>(made.elements());
    found.is_arange = !numbers.empty() &&
                      (numbers[0] == count || (numbers[0] == 0 && call.number_at(1) == count));
  } else if (call.name == "to" && !call.inputs.empty()) {
    found.is_arange = entry(call.inputs.front()).is_arange;
    found.is_step_total = entry(call.inputs.front()).is_step_total;
  }
  // Writing into a part, or by place as `tril` does, makes a constant vary.
  const bool is_patterned = !found.is_data && (!call.written().empty() || !is_known_op(call.name) ||
                                               is_listed("tril triu cumsum pad", call.name));
  if (!dims || (!call.written().empty() && !found.is_data)) {
    if (any_varies || is_patterned) found.varies = {kAllStrides};
    return found;
  }
  for (int dim = 0; dim < made.rank(); ++dim) {
    const int label = dims->results[result][dim];
    bool varies = label == Dimensions::kMixed && (any_varies || !found.is_data);
    for (std::size_t each = 0; each < call.inputs.size(); ++each) {
      const int from = dim_with(dims->inputs[each], label);
      varies |= from >= 0 && varies_along(call.inputs[each], from);
    }
    if (varies && made.sizes[dim] > 1)
      found.varies.emplace_back(made.byte_stride(dim), made.byte_stride(dim) * made.sizes[dim]);
  }
  return found;
}

Dependence BatchFlow::reshaped(const OpCall& call) {
  const Operand& input = call.inputs.front();
  const std::optional<Axis> axis = axis_of(input);
  if (!axis) return entangled(Obstacle::kUnknownOp, call.op);
  return per_sample_at(axis->inner * input.elements(axis->dim + 1) * input.argument->item_size);
}

Dependence BatchFlow::from_samples(const OpCall& call, const Dimensions& dims, std::size_t result) {
  struct Place {
    int label;
    std::int64_t inner;
    std::int64_t size;
    bool operator==(const Place&) const = default;
  };
  std::optional<Place> place;
  int from_model = 0;
  bool is_aligned = true;
  for (std::size_t each = 0; each < call.inputs.size(); ++each) {
    const Operand& input = call.inputs[each];
    if (std::ssize(dims.inputs[each]) != input.rank() || entry(input).kind != FlowKind::kPerSample)
      continue;
    const std::optional<Axis> axis = axis_of(input);
    if (!axis) return entangled(Obstacle::kUnknownOp, call.op);
    const Place own{dims.inputs[each][axis->dim], axis->inner, input.sizes[axis->dim]};
    is_aligned &= own == place.value_or(own);
    from_model += entry(input).is_from_model ? 1 : 0;
    place = own;
  }
  if (!place) return entangled(Obstacle::kUnknownOp, call.op);
  const int dim = dim_with(dims.results[result], place->label);
  const bool is_total = dim < 0 && place->label != Dimensions::kMixed &&
                        dims.reduction != Dimensions::Reduction::kOther;
  if (!is_aligned || (dim < 0 && !is_total)) {
    const bool pairs = from_model > 1 && (!is_aligned || place->label != Dimensions::kMixed);
    return entangled(pairs ? Obstacle::kPairsSamples : Obstacle::kCombinesSamples, call.op);
  }
  for (std::size_t each = 0; each < call.inputs.size(); ++each) {
    const Operand& input = call.inputs[each];
    const int own = dim_with(dims.inputs[each], place->label);
    if (own < 0 || entry(input).kind != FlowKind::kNone || input.sizes[own] == 1 ||
        input.strides[own] == 0)
      continue;
    if (entry(input).is_data || varies_along(input, own))
      return entangled(Obstacle::kDependsOnPlace, call.op);
  }
  if (!is_total) {
    const Operand& made = call.results[result];
    return made.sizes[dim] == place->size ? per_sample_at(place->inner * made.byte_stride(dim))
                                          : entangled(Obstacle::kCombinesSamples, call.op);
  }
  if (dims.reduction == Dimensions::Reduction::kSum) return {.kind = FlowKind::kSum, .op = call.op};
  const bool has_classes = call.name == "cross_entropy_loss" || call.name.starts_with("nll_loss");
  if (has_classes && !targets_.weighs_samples_equally(call, batch_))
    return entangled(Obstacle::kUnevenTargets, call.op);
  return {.kind = FlowKind::kMean, .op = call.op};
}

// A number that equals the batch size may be `len(x)`, which would change with it.
bool BatchFlow::scales_by_size(const OpCall& call) const {
  const double factor = call.number_at(1);
  const auto size = static_cast<double>(batch_);
  if (call.name != "mul" && !is_division(call.name)) return false;
  return (factor == size || factor * size == 1) && size != rounds_per_step_;
}

// Means and sums stay so through linear ops alone.
Dependence BatchFlow::from_totals(const OpCall& call) {
  Dependence found;
  int totals = 0;
  for (const Operand& input : call.inputs) {
    const Dependence& each = entry(input);
    if (each.kind == FlowKind::kNone) continue;
    ++totals;
    if (each.kind > found.kind) found = {.kind = each.kind, .op = each.op};
  }
  const Operand* const second = call.input_at(1);
  const bool divides =
      is_division(call.name) && (second == nullptr || entry(*second).kind == FlowKind::kNone);
  const bool scales = divides || (call.name == "mul" && totals == 1);
  if (!scales && !is_reshape(call.name) &&
      !is_listed("add sub rsub neg sum mean stack cat to type_as clone contiguous", call.name))
    return entangled(Obstacle::kCombinesSamples, found.op);

  const bool makes_mean =
      divides && (second != nullptr ? entry(*second).is_step_total
                                    : is_inside(call, "/torch/nn/functional.py", "kl_div"));
  if (found.kind == FlowKind::kSum)
    return makes_mean ? Dependence{.kind = FlowKind::kMean, .op = call.op} : found;
  if (scales_by_size(call)) return entangled(Obstacle::kScalesBySize, call.op);
  const double factor = call.number_at(1, 1);
  if (host_read_ != 0 && scales && factor != 1 && factor != rounds_per_step_)
    return entangled(Obstacle::kReadByHost, host_read_);
  return found;
}

}  // namespace opmem::report::advice
