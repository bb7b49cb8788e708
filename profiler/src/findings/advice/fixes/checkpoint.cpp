// `checkpoint`: a family of like modules computes its activations again in backward.
#include <fmt/format.h>

#include <set>

#include "findings/advice/evidence/rerun.h"
#include "findings/advice/fixes/recomputation.h"
#include "findings/advice/remedy.h"
#include "strings/strings.h"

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
  std::int64_t time = 0;
};

struct Family {
  std::vector<std::string> patterns;
  std::vector<Layer> layers;  // In the order of their first calls.
  std::map<Id, std::size_t> places;
  bool is_transformers = false;
  bool has_new_names = false;  // transformers now calls it activation checkpointing.
  bool is_unsafe = false;
  bool is_in_eval_mode = false;
  bool is_switched_on = false;  // And yet it saves its activations.
  std::string why_changed;
};

// A layer's own dropout follows the mode that transformers' checkpointing needs.
std::string why_mode_matters(const Program& program, const History::ModuleCall& call) {
  for (const Index index : program.outer_ops_in(call.begin, call.end)) {
    const OpCall op(program, index);
    if (&program.call(program.op(index).module) == &call && op.name.ends_with("dropout") &&
        op.number_at(1) > 0)
      return op_and_line(program, index) + " is then switched on";
  }
  return "";
}

void add_call(const Program& program, const History::ModuleCall& call, Reruns& reruns,
              Family& family) {
  Recomputation recomputation(program, call, family.is_transformers);
  family.is_unsafe |= recomputation.changes_input;
  if (recomputation.forward.bytes == 0) return;  // It is checkpointed already, or saves nothing.
  family.is_in_eval_mode |= !call.training;
  family.is_switched_on |= call.checkpointing || program.call(call.parent).checkpointing;
  if (family.why_changed.empty()) family.why_changed = reruns.why_recomputation_differs(call);
  if (family.why_changed.empty() && family.is_transformers && !call.training)
    family.why_changed = why_mode_matters(program, call);
  for (const Index op : program.recorded_in(call.begin, call.end)) {
    family.has_new_names |=
        family.is_transformers && family.layers.empty() &&
        program.frame_in(program.stack_of(op), "/modeling_layers.py") != nullptr &&
        program.text(program.frame_in(program.stack_of(op), "/modeling_layers.py")->function) ==
            "forward_with_checkpointing";
  }
  const auto [place, is_new] = family.places.try_emplace(call.path, family.layers.size());
  if (is_new) family.layers.push_back({call.path, {}});
  family.layers[place->second].calls.push_back(std::move(recomputation));
  family.layers[place->second].time += call.time;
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
    family.is_transformers = is_transformers;
    const std::size_t known_layers = family.layers.size();
    add_call(program, call, reruns, family);
    if (family.layers.size() > known_layers &&
        std::find(family.patterns.begin(), family.patterns.end(), pattern) == family.patterns.end())
      family.patterns.push_back(pattern);
  }
  return families;
}

std::string how_to_checkpoint(const Program& program, const Family& family, std::size_t count) {
  const char* const name =
      family.has_new_names ? "activation_checkpointing" : "gradient_checkpointing";
  const bool is_all = count == family.layers.size();
  std::string how;
  if (family.is_switched_on && family.is_in_eval_mode) how = "It is on, but eval mode ignores it. ";
  if (family.is_transformers && family.is_in_eval_mode) {
    if (how.empty()) how = fmt::format("Call model.{}_enable(), which eval mode ignores. ", name);
    how += fmt::format(
        "Set layer.training = True for each of {}. model.train() would also switch on dropout.",
        is_all ? "them" : "those");
  } else if (!family.is_transformers) {
    how += fmt::format(
        "For each of {}, set layer.forward = functools.partial(checkpoint, layer.forward, "
        "use_reentrant=False), with `checkpoint` from torch.utils.checkpoint.",
        is_all ? "them" : "those");
  } else if (is_all && program.loop() == Loop::kTrainer) {
    how = fmt::format("Pass {}=True to TrainingArguments{}.", name,
                      family.has_new_names ? ", which was gradient_checkpointing=True" : "");
  } else {
    how = fmt::format(
        "Call model.{}_enable(){}.", name,
        is_all ? "" : ", then set layer.gradient_checkpointing = False in the later layers");
  }
  return how;
}

Remedy checkpoints_of(const Program& program, const std::shared_ptr<const Family>& family,
                      std::int64_t forward_time) {
  const std::size_t layers = family->layers.size();
  const std::string all = join(family->patterns, ", ");
  Remedy remedy{"checkpoint", Cost::kRecomputesLayers, Stage::kRecomputation, {}, layers - 1,
                layers - 1};
  remedy.changes = results_may_change(family->why_changed);
  std::int64_t time = 0;
  for (std::size_t count = 1; count <= layers; ++count) {
    time += family->layers[count - 1].time;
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
    remedy.doses.push_back(
        {count == layers ? all : fmt::format("{}[:{}]", all, count),
         count == layers
             ? "checkpoint " + printable(all)
             : fmt::format("checkpoint the first {} of the {} {}", count, layers, printable(all)),
         how_to_checkpoint(program, *family, count), more_forward_time(time, forward_time), edit});
  }
  return remedy;
}

}  // namespace

void find_checkpoints(Search& search) {
  const Program& program = search.program;
  if (!program.obscured_by().empty()) return;
  std::set<Index> roots;
  std::int64_t forward_time = 0;
  for (const Index index : program.model_calls()) {
    const History::ModuleCall& call = program.call(index);
    if (!program.is_in_training(call)) continue;
    roots.insert(index);
    forward_time += call.time;
  }

  // Of a family and those inside its members, the one that gets lowest; at a draw, the outer.
  struct Best {
    Remedy remedy;
    std::int64_t peak;
  };
  std::map<std::string, Best> best;
  for (const int depth : {1, 2}) {
    for (auto& [key, family] : families_at(program, depth, roots)) {
      if (family.is_unsafe || family.layers.size() < 2) continue;
      Remedy remedy =
          checkpoints_of(program, std::make_shared<const Family>(std::move(family)), forward_time);
      const std::int64_t peak = search.peak_with(remedy.doses.back());
      const std::string outer = key.substr(0, key.find('*'));
      const auto known = best.find(outer);
      if (known == best.end() || peak + search.least() < known->second.peak)
        best.insert_or_assign(outer, Best{std::move(remedy), peak});
    }
  }
  for (auto& [outer, chosen] : best) search.remedies.push_back(std::move(chosen.remedy));
}

}  // namespace opmem::report::advice
