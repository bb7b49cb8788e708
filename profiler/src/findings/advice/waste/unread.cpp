// Made, but mostly unread: a slice or a gather is all that the program reads of a large tensor.

#include "findings/advice/evidence/dimensions.h"
#include "findings/advice/waste/suspects.h"

namespace opmem::report::advice {
namespace {

constexpr double kMostRead = 0.55;

struct Reading {
  double share = 0;
  Index reader = 0;            // The first op to read a part.
  Lives chain = {};            // The block, and its copies of which only that part is read.
  bool picks_columns = false;  // It reads parts of rows,
  bool picks_by_index = false;
  bool is_diagonal = false;
  bool is_in_loop = false;
};

bool is_softmax(std::string_view op) { return op.ends_with("softmax"); }

bool works_on_each_row(std::string_view op) {
  return is_elementwise(op) || is_softmax(op) || is_reshape(op) ||
         is_listed("to contiguous clone", op);
}

bool can_make_less(std::string_view op) {
  return works_on_each_row(op) || is_product(op) || op.starts_with("upsample") ||
         is_listed("randperm sort argsort svd linalg_svd linalg_qr cdist eye one_hot outer repeat",
                   op);
}

Reading reading_of(const Suspects& suspects, Index life, int depth);

void add_read(const Suspects& suspects, Index life, const OpCall& call, const Operand& read,
              int depth, Reading& reading) {
  constexpr int kMostCopies = 6;
  const std::vector<std::int64_t> shape = suspects.program.shape_of(life);
  const auto whole = static_cast<double>(suspects.elements(life));
  double share = static_cast<double>(distinct_elements(read)) / whole;
  const Operand* const result = call.results.empty() ? nullptr : &call.results.front();
  const bool has_rows = read.rank() > 0 && read.sizes.back() == shape.back();
  if (result != nullptr && read.position() == 0 &&
      is_listed("gather take_along_dim take index index_select masked_select diag trace",
                call.name)) {
    share = std::min(share, static_cast<double>(result->elements()) / whole);
    reading.picks_by_index = true;
    reading.picks_columns |= result->rank() == 0 || result->sizes.back() != shape.back();
    reading.is_diagonal |= is_listed("diag trace", call.name);
  } else if (share > kMostRead && result != nullptr && works_on_each_row(call.name) &&
             result->elements() == read.elements() && depth < kMostCopies) {
    const Index copy = result->argument->life;
    if (copy == life) return;  // It is changed in place.
    const Reading next = reading_of(suspects, copy, depth + 1);
    // A softmax needs the whole of each row.
    if ((next.share > 0 || call.name == "to") && next.share <= kMostRead &&
        !(is_softmax(call.name) && next.picks_columns)) {
      reading.share += share * next.share;
      reading.chain.insert(reading.chain.end(), next.chain.begin(), next.chain.end());
      reading.picks_columns |= next.picks_columns;
      reading.picks_by_index |= next.picks_by_index;
      reading.is_diagonal |= next.is_diagonal;
      if (reading.reader == 0) reading.reader = next.reader;
      return;
    }
  } else {
    reading.picks_columns |= !has_rows;
    reading.is_diagonal |= read.rank() > 0 && read.strides.back() == shape.back() + 1;
  }
  reading.share += share;
  if (reading.reader == 0) reading.reader = call.op;
}

Reading reading_of(const Suspects& suspects, Index life, int depth) {
  const Program& program = suspects.program;
  const Statements& statements = suspects.search.statements;
  const History::Life& block = program.life(life);
  if (!suspects.has_known_uses(life) || !suspects.is_settled(life) || block.attribute != 0 ||
      suspects.is_model_state(life) || program.shape_of(life).empty())
    return {1};
  Reading reading{.chain = {life}};
  std::set<Id> stacks;
  for (const Index op : suspects.readers(life)) {
    // A data set or a table is read a part at a time, and a longer run would read all of it.
    if (op == 0 || statements.round_at(program.op(op).begin) != statements.round_at(block.born) ||
        (block.block.ticket < program.state.process.setup_end &&
         block.block.last_use >= program.state.process.setup_end))
      return {1};
    reading.is_in_loop |= !stacks.insert(program.stack_of(op)).second;
    const OpCall call(program, op);
    bool is_operand = false;
    for (const Operand& input : call.inputs) {
      if (input.argument->life != life) continue;
      is_operand = true;
      add_read(suspects, life, call, input, depth, reading);
    }
    if (!is_operand || reading.share > kMostRead) return {1};
  }
  return reading.is_in_loop && program.op(block.op).module == 0 ? Reading{1} : reading;
}

// Another of the call's results is read, so the call is more than a benchmark of the model.
bool has_read_sibling(const Suspects& suspects, Index life) {
  const Program& program = suspects.program;
  const History::ModuleCall& call =
      program.call(program.call(program.op(program.life(life).op).module).root);
  const auto born = program.born_in(call.begin, call.end);
  return program.life(life).returned && std::any_of(born.begin(), born.end(), [&](Index each) {
           const auto uses = program.uses_of(each);
           return program.life(each).returned && !uses.empty() && uses.back().tick > call.end &&
                  !program.is_backward(uses.back().op);
         });
}

std::optional<Form> unread_form(const Suspects& suspects, Index life, const Reading& reading) {
  const std::string_view op = suspects.op_name(life);
  const std::vector<std::int64_t> shape = suspects.program.shape_of(life);
  if (reading.share > kMostRead) return {};
  if (op.ends_with("svd") || op == "linalg_qr") {
    const OpCall call(suspects.program, suspects.maker(life));
    if (call.inputs.empty() || suspects.elements(life) < 2 * call.inputs[0].elements()) return {};
    return Form::kFullMatrices;
  }
  if (reading.share == 0) {
    if (op == "linear" && has_read_sibling(suspects, reading.chain.back()))
      return Form::kUnreadHead;
    return {};
  }
  if (op.starts_with("upsample") && reading.picks_columns) return {};
  if (op.ends_with("sort")) return Form::kSortedWhole;
  if (op == "eye") return Form::kIdentityRows;
  if (reading.is_diagonal) return is_product(op) ? Form::kDiagonal : Form::kMatchingPairs;
  if (is_softmax(op) && reading.picks_columns) return Form::kGatheredSoftmax;
  const std::string model = model_of(suspects.module(life));
  const bool is_decoder = model.find("CausalLM") != std::string::npos ||
                          model.find("LMHead") != std::string::npos ||
                          suspects.module(life).ends_with(".lm_head");
  if (op == "linear" && is_decoder && shape.size() == 3 && !reading.picks_by_index &&
      suspects.is_from(life, "transformers/models/"))
    return Form::kUnreadLogits;
  // What is kept for many turns is gathered, whatever is read of it so far.
  const History::Life& block = suspects.program.life(life);
  const Statements& statements = suspects.search.statements;
  if (statements.round_at(block.died) > statements.round_at(block.born) + 2 ||
      (block.died == kNever && suspects.alike({life}).size() > 3))
    return {};
  return Form::kUnreadPart;
}

// All that has a value for each pair, in forward and backward.
Lives tensors_of_pairs(const Suspects& suspects, const std::vector<std::int64_t>& pairs) {
  return suspects.all([&](Index life) {
    const std::vector<std::int64_t> shape = suspects.program.shape_of(life);
    return !suspects.is_model_state(life) &&
           std::search(shape.begin(), shape.end(), pairs.begin(), pairs.end()) != shape.end();
  });
}

struct UnreadSite {
  Savings savings;
  Lives lives;
  Reading reading;  // Of the largest.
  Index largest = 0;
  bool has_graph = false;
};

void find_unread_parts(Suspects& suspects) {
  const Program& program = suspects.program;
  std::map<std::pair<Form, std::string>, UnreadSite> sites;
  std::set<Index> seen;
  for (const Index life : program.born_in(0, kNever)) {
    if (suspects.size(life) < suspects.share_of_peak(100) || seen.contains(life) ||
        !can_make_less(suspects.op_name(life)) || program.is_backward(program.life(life).op))
      continue;
    const Reading reading = reading_of(suspects, life, 0);
    const std::optional<Form> form = unread_form(suspects, life, reading);
    if (!form) continue;
    UnreadSite& site = sites[{*form, program.line_of_life(life)}];
    const std::int64_t least = suspects.size(life) / 4;
    const History::Op& maker = program.op(suspects.maker(life));
    for (const Index each : reading.chain) {
      const History::Op& op = program.op(suspects.maker(each));
      for (const Index made : program.born_in(op.begin, op.end)) {
        if (suspects.size(made) >= least && suspects.has_known_uses(made) &&
            !program.is_cast_weight(made) && seen.insert(made).second)
          site.savings.shrink({made}, reading.picks_by_index ? 0 : reading.share);
      }
    }
    const Tick end = reading.reader == 0 ? maker.end : program.op(reading.reader).end;
    site.savings.shrink(suspects.gradients_in(maker.begin, end, least), reading.share);
    site.has_graph |= !program.recorded_in(maker.begin, end).empty();
    site.lives.insert(site.lives.end(), reading.chain.begin(), reading.chain.end());
    if (suspects.size(life) <= suspects.size(site.largest)) continue;
    site.largest = life;
    site.reading = reading;
  }
  for (auto& [key, site] : sites) {
    const Form form = key.first;
    // Outputs that the program gathers are meant to be read, if only after the profile.
    const auto is_alive = [&](Index life) { return suspects.is_at_peak(life); };
    if (form == Form::kUnreadHead && std::ranges::count_if(site.lives, is_alive) > 3) continue;
    Waste waste = suspects.describe(form, {site.largest});
    waste.bytes = suspects.describe(form, site.lives).bytes;
    waste.share = site.reading.share;
    waste.other_line = suspects.line_of_op(site.reading.reader);
    if (form == Form::kUnreadLogits) {
      const double positions = waste.share * static_cast<double>(waste.shape[1]);
      waste.count = site.reading.picks_columns ? 0 : std::llround(positions);
    }
    if (form == Form::kMatchingPairs) site.savings.shrink(tensors_of_pairs(suspects, waste.shape));
    const bool is_exact =
        !site.has_graph && (form == Form::kUnreadLogits || form == Form::kUnreadHead);
    Terms terms{.is_bound = !is_exact};
    if (form == Form::kFullMatrices && waste.share > 0)
      terms.caveat = Caveat::Kind::kMayNeedNullSpace;
    suspects.offer(std::move(waste), std::move(site.savings), terms);
  }
}

// What each layer of a model keeps for a caller that reads little or none of it.
void find_unread_results(Suspects& suspects, Form form, const Lives& kept) {
  constexpr std::size_t kFewestLayers = 3;
  const Program& program = suspects.program;
  Savings savings;
  Lives unread;
  std::set<Id> layers;
  for (const Index life : kept) {
    const History::Life& block = program.life(life);
    const History::ModuleCall& layer = program.call(program.op(block.op).module);
    const Tick end = program.call(layer.root).end;
    if (layer.parent == 0 || end == kNever || !suspects.has_known_uses(life) ||
        !suspects.is_settled(life) || !program.recorded_in(layer.begin, layer.end).empty())
      continue;
    const std::vector<Index> readers = suspects.readers(life);
    if (!readers.empty() && (readers.back() == 0 || program.op(readers.back()).begin > end))
      continue;
    savings.deaths.add(program, life, program.death_without_graph(life));
    unread.push_back(life);
    layers.insert(layer.path);
  }
  // The last call of a decoding loop leaves a cache that nothing reads.
  if (layers.size() < kFewestLayers || (form == Form::kUnreadCache && unread.size() < kept.size()))
    return;
  Waste waste = suspects.describe(form, unread);
  if (waste.count >= std::int64_t{kFewestLayers})
    suspects.offer(std::move(waste), std::move(savings));
}

}  // namespace

void find_unread(Suspects& suspects) {
  const Program& program = suspects.program;
  if (program.history.arguments.empty() || program.is_compiled()) return;
  find_unread_parts(suspects);
  const auto is_cache = [&](Index life) {
    return suspects.is_from(life, "transformers/cache_utils.py") &&
           suspects.size(life) >= suspects.share_of_peak(10'000);
  };
  find_unread_results(suspects, Form::kLayerOutputs, suspects.all([&](Index life) {
    return program.life(life).returned && !is_cache(life) && !suspects.is_model_state(life) &&
           suspects.is_from(life, "transformers/models/");
  }));
  find_unread_results(suspects, Form::kUnreadCache, suspects.all(is_cache));
}

}  // namespace opmem::report::advice
