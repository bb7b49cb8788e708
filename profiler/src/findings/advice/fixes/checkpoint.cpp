// `checkpoint`: a family of similar modules computes its activations again in backward.

#include <set>

#include "findings/advice/evidence/models.h"
#include "findings/advice/evidence/rerun.h"
#include "findings/advice/fix.h"
#include "findings/advice/fixes/recomputation.h"
#include "findings/advice/recomputed_time.h"

namespace opmem::report::advice {
namespace {

// "ResNet.layer*" for ResNet.layer1 at depth 1, and "ResNet.layer*.*" for ResNet.layer1.0 at depth
// 2. Empty for a module that is not a member of a family at that depth.
std::string pattern_of(std::string_view path, int depth) {
  std::string pattern(path.substr(0, path.find('.')));
  bool is_member = false;
  for (std::size_t start = pattern.size(); start < path.size();) {
    const std::string_view part = path.substr(start, path.find('.', start + 1) - start);
    const std::size_t stem = part.find_last_not_of("0123456789") + 1;
    is_member = stem < part.size() && (depth-- == 1) &&
                (stem == 1 || pattern.find('*') == std::string::npos);
    pattern += std::string(part.substr(0, stem)) + (stem < part.size() ? "*" : "");
    start += part.size();
  }
  return is_member ? pattern : "";
}

struct Layer {
  Id path = 0;
  std::vector<Recomputation> calls;
  std::vector<const History::ModuleCall*> module_calls = {};
};

struct Family {
  CheckpointLayers change;    // Without its counts of layers.
  std::vector<Layer> layers;  // In the order of their first calls.
  std::map<Id, std::size_t> places;
  Index first_root = 0;
  bool is_unsafe = false;
  std::optional<Caveat> caveat;
};

// A layer's own dropout follows the mode that transformers' checkpointing needs.
std::optional<Caveat> why_mode_matters(const Program& program, const History::ModuleCall& call) {
  for (const Index index : program.outer_ops_in(call.begin, call.end)) {
    const OpCall op(program, index);
    if (&program.call(program.op(index).module) == &call && op.name.ends_with("dropout") &&
        op.number_at(1) > 0)
      return caveat_at(program, index, Caveat::Kind::kDropoutSwitchedOn);
  }
  return {};
}

void add_call(const Program& program, const History::ModuleCall& call, Reruns& reruns,
              Family& family) {
  Recomputation recomputation(program, call, family.change.is_transformers);
  family.is_unsafe |= recomputation.changes_input;
  if (recomputation.forward.bytes == 0) return;  // It is checkpointed already, or saves nothing.
  family.change.is_in_eval_mode |= !call.training;
  family.change.is_switched_on |= call.checkpointing || program.call(call.parent).checkpointing;
  if (!family.caveat) family.caveat = reruns.why_recomputation_differs(call);
  if (!family.caveat && family.change.is_transformers && !call.training)
    family.caveat = why_mode_matters(program, call);
  for (const Index op : program.recorded_in(call.begin, call.end)) {
    family.change.has_new_names |=
        family.change.is_transformers && family.layers.empty() &&
        program.frame_in(program.stack_of(op), "/modeling_layers.py") != nullptr &&
        program.text(program.frame_in(program.stack_of(op), "/modeling_layers.py")->function) ==
            "forward_with_checkpointing";
  }
  const auto [place, is_new] = family.places.try_emplace(call.path, family.layers.size());
  if (is_new) family.layers.push_back({call.path, {}});
  if (family.first_root == 0) family.first_root = call.root;
  family.layers[place->second].calls.push_back(std::move(recomputation));
  family.layers[place->second].module_calls.push_back(&call);
}

// transformers has one switch for all of a model's layers. Other families are each their own.
std::map<std::string, Family> families_at(const Program& program, int depth,
                                          const std::set<Index>& roots) {
  std::map<std::string, Family> families;
  std::map<Id, std::string> patterns;
  Reruns reruns(program);
  for (const History::ModuleCall& call : program.history.calls) {
    if (!roots.contains(call.root) || call.in_backward ||
        call.path == program.call(call.parent).path)
      continue;
    const auto [known, is_new] = patterns.try_emplace(call.path);
    if (is_new) known->second = pattern_of(program.text(call.path), depth);
    const std::string& pattern = known->second;
    if (pattern.empty()) continue;
    const bool is_transformers = program.frame_in(call.stack, "/transformers/models/") != nullptr;
    if (is_transformers && (depth > 1 || !pattern.ends_with(".*"))) continue;
    Family& family = families[is_transformers ? pattern.substr(0, pattern.find('.')) : pattern];
    family.change.is_transformers = is_transformers;
    const std::size_t known_layers = family.layers.size();
    add_call(program, call, reruns, family);
    if (family.layers.size() > known_layers &&
        std::find(family.change.patterns.begin(), family.change.patterns.end(), pattern) ==
            family.change.patterns.end())
      family.change.patterns.push_back(pattern);
  }
  return families;
}

Fix checkpoints_of(const std::shared_ptr<const Family>& family, const RecomputedTime& times) {
  const std::size_t layers = family->layers.size();
  Fix fix{Cost::kRecomputesLayers, Stage::kRecomputation, {}, layers - 1, layers - 1};
  fix.caveat = family->caveat;
  CheckpointLayers change = family->change;
  change.all_layers = layers;
  std::int64_t time = 0;
  for (std::size_t count = 1; count <= layers; ++count) {
    for (const auto* const call : family->layers[count - 1].module_calls) time += times.of(*call);
    const auto edit = [family, count](Spans& spans) {
      const auto chosen = std::span(family->layers).first(count);
      for (const Layer& layer : chosen) {
        for (const Recomputation& call : layer.calls) call(spans);
      }
      // Last, since one call's result is the next one's input.
      for (const Layer& layer : chosen) {
        for (const Recomputation& call : layer.calls) {
          for (const Index input : call.inputs)
            spans[input].died = std::max(spans[input].died, call.end);
        }
      }
    };
    change.layers = count;
    fix.levels.push_back({change, edit, times.share(time)});
  }
  return fix;
}

// Models of one class have the same paths, so their layers are of one family.
std::size_t count_models(const Family& family, const Models& models) {
  std::size_t most = 1;
  for (const Layer& layer : family.layers) {
    std::set<Index> own;
    for (const auto* const call : layer.module_calls) own.insert(models.of(*call));
    most = std::max(most, own.size());
  }
  return most;
}

std::optional<ModelName> name_among_models(const Search& search, const Models& models, Index root) {
  const Program& program = search.program;
  if (models.count() < 2) return {};
  const History::ModuleCall& call = program.call(root);
  ModelName name{program.text(call.path), line_of(program.state, 0, call.stack)};
  const History::Life& weight = program.life(models.of(call));
  const RetainerFacts* const holder = search.retainers.of_block(weight.address, weight.block);
  // The weight's path is the model's variable, and then its module's path within the model.
  const std::string& module = program.text(weight.block.module);
  if (holder == nullptr || module.size() <= name.type.size()) return name;
  const std::size_t start = name.type.size();
  const std::string child = module.substr(start, module.find('.', start + 1) - start);
  const std::size_t variable = holder->path.find(": ");
  const std::size_t end = holder->path.find(child, variable);
  if (variable != std::string::npos && end != std::string::npos)
    name.variable = holder->path.substr(variable + 2, end - variable - 2);
  return name;
}

// The compiler chooses what backward computes again, within a budget for what it saves.
void find_compiled_recomputation(Search& search, const std::set<Index>& roots) {
  const Program& program = search.program;
  Deaths deaths;
  for (const Index root : roots) {
    for (const Index index : program.born_in(program.call(root).begin, program.call(root).end)) {
      const History::Life& life = program.life(index);
      if (life.block.role == Role::kActivation && !life.returned &&
          (program.is_backward(life.freed_in) || life.died == kNever))
        deaths.add(program, index, life.born);
    }
  }
  if (deaths.bytes < 10 * search.least()) return;
  const CheckpointLayers change{.patterns = {program.text(program.call(*roots.begin()).path)},
                                .is_compiled = true};
  search.add(Cost::kRecomputesLayers, change, std::move(deaths)).is_bound = true;
}

}  // namespace

void find_checkpoints(Search& search) {
  const Program& program = search.program;
  std::set<Index> roots;
  for (const Index index : program.model_calls()) {
    if (program.is_in_training(program.call(index))) roots.insert(index);
  }
  const RecomputedTime times(program);
  const Models models(program);

  // Of nested families, offer the one with the lowest peak. The outer one wins a tie.
  struct Best {
    Fix fix;
    std::int64_t peak;
  };
  std::map<std::string, Best> best;
  std::optional<bool> are_all_safe;
  for (const int depth : {1, 2}) {
    for (auto& [key, family] : families_at(program, depth, roots)) {
      are_all_safe = are_all_safe.value_or(true) && !family.is_unsafe && !family.caveat;
      if (family.is_unsafe || family.layers.size() < 2) continue;
      family.change.models = count_models(family, models);
      if (family.change.models == 1)
        family.change.model = name_among_models(search, models, family.first_root);
      Fix fix = checkpoints_of(std::make_shared<const Family>(std::move(family)), times);
      const std::int64_t peak = search.peak_with(fix.levels.back());
      const std::string outer = key.substr(0, key.find('*'));
      const auto known = best.find(outer);
      if (known == best.end() || peak + search.least() < known->second.peak)
        best.insert_or_assign(outer, Best{std::move(fix), peak});
    }
  }
  search.shown.can_recompute = are_all_safe.value_or(false);
  for (auto& [outer, chosen] : best) {
    chosen.fix.is_bound = program.is_compiled();
    search.fixes.push_back(std::move(chosen.fix));
  }
  if (best.empty() && program.is_compiled()) find_compiled_recomputation(search, roots);
}

}  // namespace opmem::report::advice
