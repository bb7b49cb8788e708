// `chunk`: the head and its cross entropy run on part of the tokens at a time, under a checkpoint.
#include <fmt/format.h>

#include <cmath>
#include <set>

#include "findings/advice/evidence/ignored_targets.h"
#include "findings/advice/evidence/op_call.h"
#include "findings/advice/fix.h"
#include "findings/advice/recomputed_time.h"

namespace opmem::report::advice {
namespace {

// One loss, from its head's forward to the end of that one's backward.
struct Loss {
  Index op = 0;
  Index head = 0;
  Tick backward_begin = kNever;
  Tick backward_end = kNever;
  std::vector<Index> logits;  // The blocks of their size.
  Index weight = 0;
  std::int64_t rows = 0;
  bool needs_whole = false;  // Something else reads the logits, or keeps them.
};

std::int64_t elements_of(const std::vector<std::int64_t>& shape) {
  std::int64_t elements = 1;
  for (const std::int64_t extent : shape) elements *= extent;
  return elements;
}

bool only_rearranges(std::string_view op) {
  static const std::set<std::string_view> kOps = {
      "aten::view",  "aten::reshape", "aten::flatten",   "aten::contiguous", "aten::to",
      "aten::slice", "aten::alias",   "aten::transpose", "aten::permute"};
  return kOps.contains(op);
}

// Back from the loss, through casts and copies, to the linear layer that made its input.
Index head_of(const Program& program, Index loss) {
  constexpr int kMostCopies = 4;
  Index op = loss;
  for (int copies = 0; copies <= kMostCopies && !program.inputs_of(op).empty(); ++copies) {
    op = program.op(program.life(program.inputs_of(op).front().life).op).outer;
    const std::string& name = program.name_of(op);
    if (name == "aten::linear" || name == "aten::matmul") return op;
    if (name != "aten::to" && name != "aten::contiguous" && name != "aten::reshape") break;
  }
  return 0;
}

std::optional<Loss> loss_at(const Program& program, Index op) {
  Loss loss{.op = op, .head = head_of(program, op), .logits = {}};
  if (loss.head == 0 || program.inputs_of(loss.head).size() < 2) return {};
  loss.weight = program.inputs_of(loss.head)[1].life;
  const std::vector<std::int64_t> shape = program.shape_of(program.inputs_of(op).front().life);
  const std::int64_t elements = elements_of(shape);
  if (shape.size() < 2 || shape.back() <= 0 ||
      program.life(loss.weight).block.role != Role::kParameter)
    return {};
  loss.rows = elements / shape.back();

  const Tick begin = program.op(loss.head).begin;
  Tick last = 0;
  for (const Index each : program.recorded_in(begin, program.op(op).end)) {
    if (program.op(each).backward == 0) continue;
    const History::Op& node = program.op(program.op(each).backward);
    loss.backward_begin = std::min(loss.backward_begin, node.begin);
    const auto uses = program.uses_in(node.begin, node.end);
    if (program.op(each).outer == loss.head &&
        program.name_of(program.op(each).backward).ends_with("mBackward0"))
      last = std::max(last, uses.empty() ? node.begin : node.end);
  }
  if (last != 0) loss.backward_end = last;
  // With no backward, only a step that ran out of memory on the way there is one of training.
  if (last == 0 &&
      (program.history.failure == 0 ||
       !program.is_in_training(program.call(program.call(program.op(loss.head).module).root))))
    return {};

  for (const Index index : program.born_in(begin, loss.backward_end)) {
    const std::vector<std::int64_t> own = program.shape_of(index);
    const History::Life& life = program.life(index);
    // A shift by one token makes a few rows' difference.
    const bool is_like =
        !own.empty() && own.back() == shape.back() && life.block.role != Role::kGradient &&
        std::abs(elements_of(own) - elements) <= elements / 8 && !program.is_cast_weight(index);
    const bool is_request = index == program.history.failure && life.block.size >= 2 * elements &&
                            life.block.size % elements == 0;
    if (!is_like && !is_request) continue;
    const auto uses = program.uses_of(index);
    loss.needs_whole |=
        life.attribute != 0 || !std::all_of(uses.begin(), uses.end(), [&](const History::Use& use) {
          const Index user = program.op(use.op).outer;
          return user == op || user == loss.head || program.is_backward(user) ||
                 only_rearranges(program.name_of(user));
        });
    loss.logits.push_back(index);
  }
  return loss;
}

// A variable may keep one loss's logits until the next are made, but no longer.
bool needs_whole_logits(const Program& program, const std::vector<Loss>& losses) {
  for (std::size_t place = 0; place < losses.size(); ++place) {
    const Tick limit = place + 1 < losses.size() ? losses[place + 1].backward_end : kNever;
    const std::vector<Index>& logits = losses[place].logits;
    if (losses[place].needs_whole || std::any_of(logits.begin(), logits.end(), [&](Index life) {
          return program.life(life).died > limit;
        }))
      return true;
  }
  return false;
}

void chunk_loss(const Program& program, const Loss& loss, std::int64_t chunks, Spans& spans) {
  for (const Index life : loss.logits) {
    Span& span = spans[life];
    span.size /= chunks;
    const auto uses = program.uses_of(life);
    span.died = std::min(span.died,
                         program.outer(uses.empty() ? program.life(life).op : uses.back().op).end);
  }
  // Each chunk's gradient of the weight is added to the sum so far, which makes a third.
  const History::Life& weight = program.life(loss.weight);
  if (!weight.leaf || loss.backward_begin == kNever) return;
  spans.push_back({weight.block.size, loss.backward_begin, loss.backward_end + 2});
  spans.push_back({weight.block.size, loss.backward_end + 1, loss.backward_end + 2});
}

std::string line_of_loss(const Program& program, Index op) {
  const replay::Frame* const frame = program.frame_in(program.stack_of(op), "/transformers/");
  const bool is_own = !program.state.dictionary()
                           .frames[program.state.dictionary().stacks[program.stack_of(op)].frame]
                           .library;
  if (frame == nullptr || is_own || program.op(op).module == 0)
    return line_of(program.state, 0, program.stack_of(op));
  return fmt::format("{}:{}", program.text(frame->file), frame->line);
}

// In aten::cross_entropy_loss, where 1 is the mean and 2 the sum.
constexpr int kReductionPosition = 3;
constexpr int kIgnoreIndexPosition = 4;

// ChunkLoss describes only a plain mean or sum over class indices.
std::optional<Caveat> why_chunks_differ(const Program& program, const Loss& loss) {
  const OpCall call(program, loss.op);
  const Operand* const targets = call.input_at(1);
  if (targets == nullptr) return Caveat{Caveat::Kind::kNoArguments};
  const Operand* const logits = call.input_at(0);
  const std::vector<std::int64_t> weight = program.shape_of(loss.weight);
  const bool has_all_classes = logits == nullptr || logits->rank() < 2 || weight.size() != 2 ||
                               std::ranges::count(weight, logits->sizes[1]) != 0;
  const bool is_plain = has_all_classes && targets->rank() == 1 && call.input_at(2) == nullptr &&
                        call.number_at(kReductionPosition) != 0 && call.number_at(5) == 0;
  return is_plain ? std::nullopt : std::optional(Caveat{Caveat::Kind::kLossHasOptions});
}

// On a branch that did not run. What a model returns beside its loss is seldom wanted.
bool may_read_logits(const Search& search, const Loss& loss) {
  const Program& program = search.program;
  const auto [made, used] =
      search.statements.shared(program.stack_of(loss.head), program.stack_of(loss.op));
  const auto model_of = [&](Index op) { return program.call(program.op(op).module).root; };
  const bool is_in_model = model_of(loss.op) != 0 && model_of(loss.op) == model_of(loss.head);
  return made != used && !is_in_model &&
         std::ranges::any_of(program.code.variables_at(made),
                             [&, place = used](const UserCode::Statement* variable) {
                               return program.code.may_read(*variable, place, false);
                             });
}

}  // namespace

void find_chunks(Search& search) {
  if (search.program.loop() == Loop::kNative) return;  // libtorch has no checkpoint.
  const Program& program = search.program;
  if (program.is_compiled()) return;
  std::map<Id, std::vector<Loss>> by_stack;
  for (const Index op : program.outer_ops()) {
    if (program.name_of(op) != "aten::cross_entropy_loss" || program.is_backward(op)) continue;
    if (auto loss = loss_at(program, op))
      by_stack[program.stack_of(op)].push_back(std::move(*loss));
  }
  const RecomputedTime times(program);

  for (auto& [stack, found] : by_stack) {
    if (needs_whole_logits(program, found)) continue;
    const auto losses = std::make_shared<const std::vector<Loss>>(std::move(found));
    const Index op = losses->front().op;
    const std::string line = line_of(program.state, 0, stack);
    const std::string shown = line_of_loss(program, op);
    std::int64_t time = 0;
    for (const Loss& loss : *losses)
      time += times.of(program.op(loss.head)) + times.of(program.op(loss.op));
    Fix fix{Cost::kRecomputesHead};
    fix.caveat = why_chunks_differ(program, losses->front());
    if (may_read_logits(search, losses->front()))
      fix.caveat = Caveat{Caveat::Kind::kLogitsMayBeRead};
    const OpCall call(program, op);
    ChunkLoss change{line, shown, 0, call.number_at(kReductionPosition) == 2};
    if (const double ignored = call.number_at(kIgnoreIndexPosition, kUsualIgnoreIndex);
        ignored != kUsualIgnoreIndex)
      change.ignore_index = std::llround(ignored);
    const OpCall head(program, losses->front().head);
    change.widens_logits = !call.inputs.empty() && !head.results.empty() &&
                           call.inputs[0].argument->item_size > head.results[0].argument->item_size;
    change.shifts_labels = program.is_in_function(stack, "ForCausalLMLoss");
    change.divides_by_items = change.is_sum && program.is_in_function(stack, "fixed_cross_entropy");
    for (const std::int64_t chunks : {2, 4, 8, 16, 32}) {
      if (chunks > losses->front().rows) break;
      if (chunks <= 8) fix.last_usual = fix.levels.size();
      const auto edit = [&program, losses, chunks](Spans& spans) {
        for (const Loss& loss : *losses) chunk_loss(program, loss, chunks, spans);
      };
      change.chunks = chunks;
      fix.levels.push_back({change, edit, times.share(time)});
    }
    if (!fix.levels.empty()) search.fixes.push_back(std::move(fix));
  }
}

}  // namespace opmem::report::advice
