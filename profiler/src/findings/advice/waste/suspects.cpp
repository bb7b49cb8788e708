#include "findings/advice/waste/suspects.h"

#include <fmt/format.h>

#include "findings/advice/evidence/dimensions.h"

namespace opmem::report::advice {
namespace {

// A path from native code is of no use to the reader. It may be a value on Python's own stack.
bool has_named_holder(const RetainerFacts* facts) {
  return facts != nullptr && facts->has_holder() &&
         facts->why != RetainerFacts::Why::kHeldByNativeCode;
}

}  // namespace

void Savings::shrink(const Lives& lives, double share) {
  for (const Index life : lives) kept.try_emplace(life, share);
}

void Savings::operator()(Spans& spans) const {
  for (const auto& [life, share] : kept)
    spans[life].size = static_cast<std::int64_t>(share * static_cast<double>(spans[life].size));
  deaths(spans);
}

Suspects::Suspects(Search& of, const State& of_run, c10_mem::Device on)
    : search(of),
      program(of.program),
      whole(of_run),
      device(on),
      explained_(program.history.lives.size()) {
  at_peak_ = all([&](Index life) { return is_at_peak(life); });
  std::stable_sort(at_peak_.begin(), at_peak_.end(),
                   [&](Index a, Index b) { return size(a) > size(b); });
}

void Suspects::explain_by_fixes(std::size_t first) {
  for (const Fix& fix : std::span(search.fixes).subspan(first)) {
    if (fix.cost != Cost::kNothing && fix.cost != Cost::kRecomputesHead && !fix.stops_leak)
      continue;
    Spans spans = search.spans;
    fix.levels.back().edit(spans);
    for (const Index life : at_peak_) {
      if (spans[life].died <= search.peak.tick || spans[life].size < size(life))
        explained_[life] = true;
    }
  }
}

bool Suspects::is_at_peak(Index life) const {
  return program.life(life).born <= search.peak.tick && search.peak.tick < program.life(life).died;
}

Lives Suspects::at_peak(const std::function<bool(Index)>& test) const {
  Lives found;
  std::copy_if(at_peak_.begin(), at_peak_.end(), std::back_inserter(found), test);
  return found;
}

std::vector<Lives> Suspects::sites_at_peak(const std::function<bool(Index)>& test) const {
  std::map<Id, Lives> by_stack;
  for (const Index life : at_peak_) {
    if (!is_explained(life) && test(life)) by_stack[stack(life)].push_back(life);
  }
  std::vector<Lives> sites;
  for (auto& [key, lives] : by_stack) {
    if (bytes(lives) >= share_of_peak(20)) sites.push_back(std::move(lives));
  }
  std::stable_sort(sites.begin(), sites.end(),
                   [&](const Lives& a, const Lives& b) { return bytes(a) > bytes(b); });
  return sites;
}

Lives Suspects::all(const std::function<bool(Index)>& test) const {
  Lives found;
  for (Index life = 1; life < program.history.lives.size(); ++life) {
    if (size(life) > 0 && test(life)) found.push_back(life);
  }
  return found;
}

Lives Suspects::alike(const Lives& lives) const {
  // An edit to a line of the user's changes what it makes for each of its callers.
  const replay::Dictionary& names = program.state.dictionary();
  std::map<std::pair<std::vector<Id>, std::string_view>, std::int64_t> by_code;
  replay::ById<std::int64_t*> by_origin;
  const auto smallest = [&](Index life) -> std::int64_t& {
    std::int64_t*& known = by_origin[program.life(life).block.origin];
    if (known != nullptr) return *known;
    std::vector<Id> frames;
    for (Id at = stack(life); at != 0; at = names.stacks[at].caller) {
      frames.push_back(names.stacks[at].frame);
      if (!names.frames[frames.back()].library) break;
    }
    known = &by_code.try_emplace({std::move(frames), op_name(life)}, INT64_MAX).first->second;
    return *known;
  };
  for (const Index life : lives) smallest(life) = std::min(smallest(life), size(life));
  return all([&](Index life) { return size(life) > smallest(life) / 2; });
}

std::int64_t Suspects::bytes(const Lives& lives) const {
  std::int64_t sum = 0;
  for (const Index life : lives) sum += size(life);
  return sum;
}

std::string_view Suspects::op_name(Index life) const {
  const auto& nodes = program.state.tree().nodes;
  std::string_view name = program.text(nodes[nodes[program.origin(life).node].op].name);
  if (name.starts_with("aten::")) name.remove_prefix(name.rfind(':') + 1);
  return name;
}

const std::string& Suspects::dtype(Index life) const {
  return program.text(program.state.dictionary().tensors[program.life(life).block.tensor].dtype);
}

const std::string& Suspects::module(Index life) const {
  const Id owner = program.life(life).block.module;
  return program.text(owner != 0 ? owner : program.origin(life).place.module);
}

std::int64_t Suspects::elements(Index life) const {
  std::int64_t product = 1;
  for (const std::int64_t extent : program.shape_of(life)) product *= extent;
  return std::max<std::int64_t>(product, 1);
}

std::string Suspects::line_of_op(Index op) const {
  return op == 0 ? "" : line_of(program.state, 0, program.stack_of(op));
}

bool Suspects::has_frame(Id stack, std::string_view file, std::string_view function) const {
  const auto [known, is_new] = frames_.try_emplace({stack, file, function});
  const replay::Dictionary& names = program.state.dictionary();
  for (; is_new && stack != 0 && !known->second; stack = names.stacks[stack].caller) {
    const replay::Frame& frame = names.frames[names.stacks[stack].frame];
    known->second = (function.empty() || names.texts[frame.function] == function) &&
                    names.texts[frame.file].find(file) != std::string::npos;
  }
  return known->second;
}

bool Suspects::is_model_state(Index life) const {
  const Role own = role(life);
  return own == Role::kParameter || own == Role::kBuffer || own == Role::kGradient ||
         own == Role::kOptimizerState;
}

bool Suspects::has_known_uses(Index life) const {
  const replay::Block& block = program.life(life).block;
  return block.tensor != 0 && !block.has(replay::Block::kExposed) &&
         program.origin(life).traits().is_tensor;
}

std::vector<Index> Suspects::readers(Index life) const {
  std::vector<Index> found;
  Index previous = maker(life);
  for (const History::Use& use : program.uses_of(life)) {
    const Index op = program.op(use.op).outer;
    if (op != 0 && (std::exchange(previous, op) == op || program.is_backward(op))) continue;
    const OpCall call(program, op);
    if (!call.is_view() && !is_constant_factory(call.name)) found.push_back(op);
  }
  return found;
}

bool Suspects::is_read_in_parts(Index life) const {
  const std::vector<Index> ops = readers(life);
  std::set<Id> whole_writes;  // By stack. Data may be prepared in place, but only once.
  return ops.size() > 1 && std::all_of(ops.begin(), ops.end(), [&](Index op) {
           const OpCall call(program, op);
           if (const auto written = call.written();
               !written.empty() && written[0].argument->life == life) {
             return 2 * written[0].elements() <= elements(life) || call.name.starts_with("index") ||
                    call.name.starts_with("scatter") ||
                    whole_writes.insert(program.stack_of(op)).second;
           }
           if (is_listed("index index_select", call.name)) return true;
           return op != 0 && std::all_of(call.inputs.begin(), call.inputs.end(), [&](auto& each) {
                    return each.argument->life != life || 2 * each.elements() <= elements(life);
                  });
         });
}

std::string Suspects::holder(Index life) const {
  const RetainerFacts* const facts = search.retainers.of_origin(program.life(life).block.origin);
  return has_named_holder(facts) ? facts->path : "";
}

std::string Suspects::own_holder(Index life) const {
  const History::Life& own = program.life(life);
  const RetainerFacts* const facts = search.retainers.of_block(own.address, own.block);
  return has_named_holder(facts) ? facts->path : holder(life);
}

Lives Suspects::gradients_in(Tick begin, Tick end, std::int64_t least) const {
  Lives found;
  for (const Index op : program.recorded_in(begin, end)) {
    if (program.op(op).backward == 0) continue;
    const History::Op& node = program.op(program.op(op).backward);
    for (const Index life : program.born_in(node.begin, node.end)) {
      if (size(life) >= least && !is_model_state(life)) found.push_back(life);
    }
  }
  return found;
}

bool Suspects::is_settled(Index life) const {
  return program.life(life).died != kNever ||
         (!program.is_cut_short() && program.state.process.note(adapter::kCutShortNote).empty());
}

Waste Suspects::describe(Form form, const Lives& lives) const {
  const Index largest = *std::max_element(lives.begin(), lives.end(), [&](Index a, Index b) {
    // A tensor says more than scratch space that is somewhat larger.
    const auto weight = [&](Index life) { return size(life) * (dtype(life).empty() ? 1 : 4); };
    return std::pair(is_at_peak(a), weight(a)) < std::pair(is_at_peak(b), weight(b));
  });
  const replay::Origin& origin = program.origin(largest);
  const Place place = place_of(program.state, origin.node, origin.place.stack);
  Waste waste{.form = form,
              .line = program.line_of_life(largest),
              .library_line = place.line.empty() ? "" : place.library_line,
              .op = std::string(op_name(largest)),
              .module = module(largest),
              .dtype = dtype(largest),
              .shape = program.shape_of(largest),
              .size = size(largest),
              .is_compiled_by_jax = origin.traits().is_planned};
  for (const Index life : std::set(lives.begin(), lives.end())) {
    waste.bytes += is_at_peak(life) ? size(life) : 0;
    waste.count += is_at_peak(life) && 8 * size(life) >= waste.size ? 1 : 0;
  }
  return waste;
}

// What the same code made on the way to those blocks may go with them, and must not set the bound.
void Suspects::add_precursors(Savings& savings) const {
  std::map<Id, double> shares;
  std::set<Index> makers;
  for (const auto& [life, share] : savings.kept) {
    shares.try_emplace(stack(life), share);
    makers.insert(maker(life));
  }
  shares.erase(0);
  const auto feeds_one = [&](Index life) {
    const auto uses = program.uses_of(life);
    return !uses.empty() && makers.contains(program.op(uses.back().op).outer) &&
           role(life) != Role::kInput;
  };
  for (const Index life : all([&](Index each) {
         return shares.contains(stack(each)) && program.life(each).died != kNever &&
                (!is_at_peak(each) || feeds_one(each)) && !is_model_state(each);
       }))
    savings.shrink({life}, shares[stack(life)]);
}

bool Suspects::is_repeat(const Lives& edited) const {
  return std::any_of(offered_.begin(), offered_.end(), [&](const Lives& earlier) {
    Lives shared;
    std::set_intersection(edited.begin(), edited.end(), earlier.begin(), earlier.end(),
                          std::back_inserter(shared));
    return 10 * bytes(shared) >= 9 * std::max(bytes(edited), bytes(earlier));
  });
}

// A bound may be far from the true saving, so it must be larger than a prediction to be shown.
bool Suspects::offer(Waste waste, Savings savings, Terms terms) {
  const std::int64_t least = std::max(kLeastWaste, share_of_peak(terms.is_bound ? 10 : 20));
  Lives edited;
  for (const auto& [life, share] : savings.kept) edited.push_back(life);
  for (const auto& [life, tick] : savings.deaths.sooner) edited.push_back(life);
  std::erase_if(edited, [&](Index life) { return !is_at_peak(life); });
  std::sort(edited.begin(), edited.end());
  edited.erase(std::unique(edited.begin(), edited.end()), edited.end());
  if (bytes(edited) < least || is_repeat(edited)) return false;
  if (search.peak.bytes - search.peak_with({waste, savings}) < least) return false;
  waste.is_saved_for_backward = std::ranges::any_of(savings.kept, [&](const auto& each) {
    return !program.is_backward(program.life(each.first).op) &&
           std::ranges::any_of(program.uses_of(each.first), [&](const History::Use& use) {
             return program.is_backward(use.op);
           });
  });
  if (terms.is_bound) add_precursors(savings);
  Fix& fix = search.add(terms.is_trade_off ? Cost::kOtherSetup : Cost::kNothing, std::move(waste),
                        std::move(savings));
  fix.is_bound = terms.is_bound;
  if (terms.caveat) fix.caveat = Caveat{*terms.caveat};
  for (const Index life : edited) explained_[life] = explained_[life] || !terms.is_trade_off;
  offered_.push_back(std::move(edited));
  return true;
}

void Suspects::offer_beyond_peak(Waste waste, std::int64_t bytes, Terms terms) {
  waste.bytes = bytes;
  Fix& fix = search.add(terms.is_trade_off ? Cost::kOtherSetup : Cost::kNothing, std::move(waste),
                        Savings());
  fix.is_bound = true;
  fix.saves_beyond_peak = bytes;
  if (terms.caveat) fix.caveat = Caveat{*terms.caveat};
}

std::int64_t distinct_elements(const Operand& operand) {
  std::int64_t product = 1;
  for (int dim = 0; dim < operand.rank(); ++dim)
    product *= operand.strides[dim] == 0 ? 1 : operand.sizes[dim];
  return product;
}

bool is_product(std::string_view op) {
  return is_listed("linear matmul mm bmm addmm baddbmm einsum tensordot inner", op);
}

std::string model_of(const std::string& module) { return module.substr(0, module.find('.')); }

std::string common_path(const std::string& first, const std::string& second) {
  const auto ends_part = [](const std::string& path, std::size_t at) {
    return at == path.size() || path[at] == '.' || path[at] == '[';
  };
  auto length = static_cast<std::size_t>(
      std::mismatch(first.begin(), first.end(), second.begin(), second.end()).first -
      first.begin());
  while (length > 0 && !(ends_part(first, length) && ends_part(second, length))) --length;
  return first.substr(0, length);
}

}  // namespace opmem::report::advice
