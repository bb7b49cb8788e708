#include "findings/advice/evidence/dimension_rules.h"

#include <numeric>

namespace opmem::report::advice::rules {
namespace {

using Labels = Dimensions::Labels;
using Reduction = Dimensions::Reduction;
constexpr int kMixed = Dimensions::kMixed;
constexpr int kFirstInner = 1000;  // Of the labels that no result has.

// Lined up at the last dimension, as in broadcasting.
Labels last_of(int rank, int all) {
  Labels labels(rank);
  for (int dim = 0; dim < rank; ++dim) labels[dim] = std::max(all - rank + dim, kMixed);
  return labels;
}

Dimensions broadcast(const OpCall& call) {
  int rank = call.results.front().rank();
  for (const Operand& input : call.inputs) rank = std::max(rank, input.rank());
  Dimensions dims;
  for (const Operand& input : call.inputs) dims.inputs.push_back(last_of(input.rank(), rank));
  for (const Operand& result : call.results) dims.results.push_back(last_of(result.rank(), rank));
  return dims;
}

Dimensions all_mixed(const OpCall& call) {
  Dimensions dims;
  for (const Operand& input : call.inputs) dims.inputs.emplace_back(input.rank(), kMixed);
  for (const Operand& result : call.results) dims.results.emplace_back(result.rank(), kMixed);
  return dims;
}

void label_first(Labels& labels, int count) {
  std::iota(labels.begin(),
            labels.begin() + std::clamp<int>(count, 0, static_cast<int>(labels.size())), 0);
}

void set_label(Labels& labels, std::int64_t dim, int label) {
  if (dim < 0) dim += std::ssize(labels);
  if (dim >= 0 && dim < std::ssize(labels)) labels[dim] = label;
}

// The inputs up to `last_position` keep their first `count` dimensions. The others are weights.
Dimensions keeping(const OpCall& call, int count, int last_position = 0) {
  Dimensions dims = all_mixed(call);
  for (std::size_t each = 0; each < call.inputs.size(); ++each) {
    if (call.inputs[each].position() <= last_position) label_first(dims.inputs[each], count);
  }
  for (Labels& labels : dims.results) label_first(labels, count);
  return dims;
}

Dimensions mixing(const OpCall& call, const std::vector<std::int64_t>& mixed) {
  Dimensions dims = broadcast(call);
  for (std::vector<Labels>* const side : {&dims.inputs, &dims.results}) {
    for (Labels& labels : *side) {
      for (const std::int64_t dim : mixed) set_label(labels, dim, kMixed);
    }
  }
  return dims;
}

Dimensions reducing(const OpCall& call, const std::vector<std::int64_t>& reduced) {
  Dimensions dims = broadcast(call);
  int rank = 0;
  for (const Operand& input : call.inputs) rank = std::max(rank, input.rank());
  const bool is_all = reduced.empty() || call.results.front().rank() == 0;
  Labels kept = is_all ? Labels(rank, kMixed) : last_of(rank, rank);
  for (const std::int64_t dim : reduced) set_label(kept, dim, kMixed);
  if (call.results.front().rank() != rank) std::erase(kept, kMixed);
  dims.results.assign(call.results.size(), kept);
  return dims;
}

// A letter is its own label, and the dimensions of an ellipsis count down from below the letters.
Labels labels_of_term(std::string_view term, int rank) {
  const auto letters = static_cast<int>(term.size() - std::count(term.begin(), term.end(), '.'));
  Labels labels;
  int unnamed = rank - letters;
  for (const char letter : term) {
    if (letter != '.') labels.push_back(letter);
    for (; letter == '.' && unnamed > 0; --unnamed) labels.push_back('A' - unnamed);
  }
  return labels;
}

Dimensions with_reduction(Dimensions dims, const Given& given) {
  const double reduction = given.call.number_at(given.position, 1);  // As in at::Reduction.
  if (reduction != 0) dims.reduction = reduction == 1 ? Reduction::kMean : Reduction::kSum;
  return dims;
}

}  // namespace

Dimensions elementwise(const Given& given) { return broadcast(given.call); }

// The second tensor of `x.to(y)` gives only a type.
Dimensions conversion(const Given& given) {
  Dimensions dims{std::vector<Labels>(given.call.inputs.size()),
                  {last_of(given.result_rank(), given.result_rank())}};
  dims.inputs.front() = dims.results.front();
  return dims;
}

Dimensions per_sample(const Given& given) { return keeping(given.call, 1, given.position); }

Dimensions convolution(const Given& given) {
  const Operand* const weight = given.call.input_at(1);
  return keeping(given.call, weight != nullptr && weight->rank() == given.first().rank() ? 1 : 0);
}

// In training, it takes statistics over the batch, or averages them into its buffers.
Dimensions batch_statistics(const Given& given) {
  const OpCall& call = given.call;
  const bool is_alone =
      call.number_at(5) == 0 || (call.name == "instance_norm" && call.input_at(3) == nullptr);
  return keeping(call, is_alone ? 1 : 0);
}

Dimensions linear(const Given& given) { return keeping(given.call, given.first().rank() - 1); }

Dimensions layer_norm(const Given& given) {
  return keeping(given.call,
                 given.first().rank() - static_cast<int>(given.call.integers_at(1).size()));
}

Dimensions one_hot(const Given& given) { return keeping(given.call, given.first().rank()); }

Dimensions embedding(const Given& given) {
  const bool scales_by_frequency = given.call.number_at(3) != 0;
  Dimensions dims = keeping(given.call, scales_by_frequency ? 0 : given.result_rank() - 1, 1);
  dims.inputs.front().assign(given.first().rank(), kMixed);
  return dims;
}

Dimensions along(const Given& given) {
  const std::vector<std::int64_t> dims = given.call.integers_at(given.position);
  return dims.empty() ? all_mixed(given.call) : mixing(given.call, dims);
}

// One overload has `stable` before `dim`.
Dimensions sorting(const Given& given) {
  return mixing(given.call, given.call.integers_at(given.call.numbers().size() > 2 ? 2 : 1));
}

Dimensions on_matrices(const Given& given) { return mixing(given.call, {-2, -1}); }

Dimensions padding(const Given& given) {
  const std::vector<std::int64_t> widths = given.call.integers_at(1);
  std::vector<std::int64_t> padded;
  for (std::int64_t side = 0; side < std::ssize(widths); ++side) {
    if (widths[side] != 0) padded.push_back(-1 - side / 2);
  }
  return mixing(given.call, padded);
}

Dimensions reduction(const Given& given) {
  const OpCall& call = given.call;
  if (is_listed("max min", call.name) && call.inputs.size() == 2) return broadcast(call);
  Dimensions dims = reducing(call, call.integers_at(given.position));
  if (call.name == "sum") dims.reduction = Reduction::kSum;
  if (call.name == "mean") dims.reduction = Reduction::kMean;
  return dims;
}

Dimensions distance(const Given& given) { return reducing(given.call, {-1}); }

Dimensions stacking(const Given& given) {
  const int rank = given.result_rank();
  const std::vector<std::int64_t> dim = given.call.integers_at(1);
  Labels result = last_of(rank, rank);
  set_label(result, dim.empty() ? 0 : dim.front(), kMixed);
  Labels input = result;
  std::erase(input, kMixed);
  return {std::vector(given.call.inputs.size(), input), {result}};
}

// Of the last two inputs. One before them is added.
Dimensions matrix_product(const Given& given) {
  const OpCall& call = given.call;
  if (call.inputs.size() < 2) return all_mixed(call);
  const int rank = given.result_rank();
  const int left_rank = call.inputs[call.inputs.size() - 2].rank();
  const int right_rank = call.inputs.back().rank();
  Dimensions dims = broadcast(call);
  dims.results = {last_of(rank, rank)};
  Labels& left = dims.inputs[call.inputs.size() - 2];
  Labels& right = dims.inputs.back();
  const int whole = rank + (left_rank == 1 || right_rank == 1 ? 1 : 0);
  left = last_of(left_rank, whole);
  right = last_of(right_rank, whole);
  if (left_rank == 1) set_label(right, -1, rank - 1);
  set_label(left, -1, kFirstInner);
  set_label(right, right_rank == 1 ? -1 : -2, kFirstInner);
  if (call.name == "cdist") {
    set_label(right, -2, rank - 1);
    set_label(right, -1, kFirstInner);
  }
  return dims;
}

Dimensions einsum(const Given& given) {
  std::string equation;
  for (const std::int64_t letter : given.call.integers_at(0)) {
    if (letter != ' ') equation += static_cast<char>(letter);
  }
  const std::size_t arrow = equation.find("->");
  if (arrow == std::string::npos) return all_mixed(given.call);
  Dimensions dims{
      {}, {labels_of_term(std::string_view(equation).substr(arrow + 2), given.result_rank())}};
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  for (const Operand& input : given.call.inputs) {
    const std::string_view term = terms.substr(0, terms.find(','));
    dims.inputs.push_back(labels_of_term(term, input.rank()));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
  }
  return dims;
}

Dimensions index_select(const Given& given) {
  const std::vector<std::int64_t> dim = given.call.integers_at(1);
  if (dim.empty() || given.call.inputs.size() != 2) return all_mixed(given.call);
  Dimensions dims = broadcast(given.call);
  set_label(dims.inputs[0], dim.front(), kMixed);
  set_label(dims.inputs[1], 0,
            static_cast<int>(dim.front() < 0 ? dim.front() + given.result_rank() : dim.front()));
  return dims;
}

// `x[:, i, j]`, with the index tensors side by side. `x[arange(n), j]` keeps its first dimension.
Dimensions indexing(const Given& given) {
  const OpCall& call = given.call;
  const int indexed = static_cast<int>(call.inputs.size()) - 1;
  int start = 0;  // The first dimension that has an index.
  int broadcast_rank = 0;
  int seen = 0;
  for (const History::Argument& each : call.arguments()) {
    if (each.position != 1) continue;
    const bool is_gap = each.type != adapter::Argument::Type::kTensor;
    const bool is_mask = each.item_size == 1;
    if (is_mask || (is_gap && seen > 0 && seen < indexed)) return all_mixed(call);
    start += is_gap && seen == 0 ? 1 : 0;
    seen += is_gap ? 0 : 1;
    broadcast_rank = std::max<int>(broadcast_rank, each.rank);
  }
  if (start + indexed > given.first().rank()) return all_mixed(call);
  Dimensions dims{{last_of(given.first().rank(), given.result_rank())},
                  {last_of(given.result_rank(), given.result_rank())}};
  label_first(dims.inputs.front(), start);
  for (int each = 0; each < indexed; ++each) {
    const Operand& index = call.inputs[each + 1];
    Labels labels = last_of(index.rank(), start + broadcast_rank);
    const std::int64_t extent = given.first().sizes[start + each];
    const auto dim =
        std::find(index.sizes.begin(), index.sizes.end(), extent) - index.sizes.begin();
    const bool is_identity =
        dim < index.rank() && index.elements() == extent && given.is_arange(index);
    dims.inputs.front()[start + each] = is_identity ? labels[dim] : kMixed;
    dims.inputs.push_back(is_identity ? Labels() : labels);
  }
  return dims;
}

Dimensions elementwise_loss(const Given& given) {
  return with_reduction(broadcast(given.call), given);
}

Dimensions class_loss(const Given& given) {
  Dimensions dims = all_mixed(given.call);
  const int rank = given.first().rank();
  for (std::size_t each = 0; each < dims.inputs.size(); ++each) {
    if (given.call.inputs[each].position() > 1 || rank < 2) continue;
    Labels& labels = dims.inputs[each] = last_of(rank - 1, rank - 1);
    if (given.call.inputs[each].rank() == rank) labels.insert(labels.begin() + 1, kMixed);
  }
  label_first(dims.results.front(), rank);
  return with_reduction(std::move(dims), given);
}

// The states have the batch second. So has the sequence, unless it is batch_first.
Dimensions recurrent(const Given& given) {
  Dimensions dims = all_mixed(given.call);
  if (given.first().rank() != 3) return dims;
  const int batch = given.call.number_at(8) != 0 ? 0 : 1;
  for (std::size_t each = 0; each < dims.inputs.size(); ++each) {
    const int position = given.call.inputs[each].position();
    if (position <= 1) set_label(dims.inputs[each], position == 0 ? batch : 1, 0);
  }
  for (std::size_t each = 0; each < dims.results.size(); ++each)
    set_label(dims.results[each], each == 0 ? batch : 1, 0);
  return dims;
}

// nn.Transformer's fast paths, whose last tensor may be a mask.
Dimensions fused_attention(const Given& given) {
  Dimensions dims = keeping(given.call, 1, given.call.name.ends_with("attention") ? 2 : 0);
  if (given.call.inputs.back().position() == given.position) label_first(dims.inputs.back(), 1);
  return dims;
}

}  // namespace opmem::report::advice::rules
