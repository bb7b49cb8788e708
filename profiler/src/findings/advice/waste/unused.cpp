// Held, and not used: no op reads it in the steps around the peak, and a name keeps it.

#include "findings/advice/waste/suspects.h"

namespace opmem::report::advice {
namespace {

// The calls of models next to the peak. The program's work shows in them.
struct Window {
  Tick begin = 0;
  Tick end = 0;
  std::uint64_t ticket = 0;      // Of its first block.
  std::uint64_t own_ticket = 0;  // Of the first block of the call that the peak belongs to,
  Id model = 0;                  // and that call's path.
  bool is_building = false;      // The peak is not in a call, but in the making of a new model.
};

// From the first of the weights that were made after the call, if they are a large part of the
// peak.
std::optional<Window> window_of_building(const Suspects& suspects,
                                         const History::ModuleCall& last) {
  const Program& program = suspects.program;
  const Lives built = suspects.at_peak([&](Index life) {
    // A model that is never called has no roles.
    return program.life(life).born > last.end &&
           (suspects.role(life) == Role::kParameter ||
            suspects.is_from(life, "torch/nn/modules/", "__init__"));
  });
  if (built.empty() || suspects.bytes(built) < suspects.share_of_peak(10)) return {};
  const History::Life& first = program.life(*std::min_element(built.begin(), built.end()));
  return Window{first.born, kNever, first.block.ticket, first.block.ticket, last.path, true};
}

std::optional<Window> window_of(const Suspects& suspects) {
  const Program& program = suspects.program;
  const std::vector<Index>& calls = program.model_calls();
  auto call = std::partition_point(calls.begin(), calls.end(), [&](Index each) {
    return program.call(each).begin <= suspects.search.peak.tick;
  });
  if (call == calls.begin()) return {};
  const History::ModuleCall& own = program.call(*--call);
  if (const std::optional<Window> building = window_of_building(suspects, own)) return building;
  // A whole turn runs from one call of a model to its next from the same place.
  const auto is_same = [&](Index each) {
    return program.call(each).stack == own.stack && program.call(each).path == own.path;
  };
  const auto before = std::find_if(std::reverse_iterator(call), calls.rend(), is_same);
  const auto after = std::find_if(call + 1, calls.end(), is_same);
  Window window{before != calls.rend() ? program.call(*before).begin : own.begin,
                after != calls.end() ? program.call(*after).begin : suspects.search.peak.tick, 0, 0,
                own.path};
  const auto born = program.born_in(window.begin, kNever);
  if (born.empty()) return {};
  window.ticket = program.life(born.front()).block.ticket;
  const auto own_born = program.born_in(own.begin, kNever);
  window.own_ticket =
      own_born.empty() ? window.ticket : program.life(own_born.front()).block.ticket;
  return window;
}

bool is_used_in(const Program& program, Index life, Tick begin, Tick end) {
  const auto uses = program.uses_of(life);
  return std::any_of(uses.begin(), uses.end(),
                     [&](const History::Use& use) { return begin <= use.tick && use.tick <= end; });
}

// Compiled kernels read with no op, so there only a block that no variable may pass on counts.
bool may_be_read_unseen(const Suspects& suspects, Index life) {
  return !suspects.has_known_uses(life) ||
         (suspects.program.is_compiled() && !suspects.is_from(life, "/copy.py", "deepcopy"));
}

// "train.py: pipe" for "train.py: pipe.unet.weight", and likewise for "main(): pipe".
std::string variable_of(const std::string& path) {
  return path.substr(0, path.find_first_of(".[", path.find(": ")));
}

void find_unused_tensors(Suspects& suspects, const Window& window) {
  const Program& program = suspects.program;
  struct Holder {
    std::string path;
    Lives lives;
  };
  std::map<std::pair<std::string, bool>, Holder> holders;
  // A store that is sampled, such as a replay buffer, may yet be read anywhere.
  std::set<Id> sampled;
  for (const History::Use& use : program.uses_in(window.begin, window.end)) {
    if (program.life(use.life).born < window.begin && suspects.role(use.life) != Role::kParameter &&
        !program.is_backward(use.op) && program.life(use.life).died == kNever)
      sampled.insert(suspects.stack(use.life));
  }
  sampled.erase(0);
  std::uint64_t newest_state = 0;  // A ticket. A later stage has weights or state of its own.
  for (const Index life : suspects.at_peak([&](Index each) {
         return suspects.role(each) == Role::kParameter ||
                suspects.role(each) == Role::kOptimizerState;
       }))
    newest_state = std::max(newest_state, program.life(life).block.ticket);
  for (const Index life : suspects.at_peak([&](Index each) {
         return program.life(each).born < window.begin && suspects.role(each) != Role::kParameter &&
                suspects.role(each) != Role::kBuffer && !may_be_read_unseen(suspects, each) &&
                !is_used_in(program, each, window.begin, window.end) && !program.is_cache(each) &&
                !suspects.is_explained(each) &&
                (suspects.is_model_state(each) || !sampled.contains(suspects.stack(each)));
       })) {
    const History::Life& block = program.life(life);
    const RetainerFacts* const holder =
        suspects.search.retainers.of_block(block.address, block.block);
    if (holder == nullptr || !holder->has_holder() || !holder->reasons.empty()) continue;
    const bool is_done = block.block.last_use < window.ticket;
    // Until the step that ran out has ended, it may yet need them.
    if (program.history.failure != 0 && window.end == suspects.search.peak.tick &&
        window.begin == program.call(program.model_calls().back()).begin)
      continue;
    if (suspects.is_model_state(life) && !is_done) continue;
    // Its next step may be yet to come, after an evaluation or more passes of an accumulation.
    if (suspects.role(life) == Role::kOptimizerState && !suspects.is_settled(life) &&
        !window.is_building && block.block.last_use > newest_state)
      continue;
    Holder& own = holders[{variable_of(holder->path), is_done && suspects.is_settled(life)}];
    own.path = own.lives.empty() ? holder->path : common_path(own.path, holder->path);
    own.lives.push_back(life);
  }
  for (auto& [key, holder] : holders) {
    const bool is_done = key.second;
    // The host has nowhere to put them, and `drop` says when they can go.
    if (suspects.device.is_cpu()) continue;
    Waste waste =
        suspects.describe(is_done ? Form::kUnusedTensors : Form::kIdleTensors, holder.lives);
    waste.name = holder.path;
    Savings savings;
    for (const Index life : holder.lives) savings.deaths.add(program, life, window.begin);
    for (const Index life : holder.lives) {
      const auto uses = program.uses_of(life);
      if (is_done)
        savings.deaths.add(program, life,
                           uses.empty() ? program.life(life).born : uses.back().tick);
    }
    if (!is_done) savings.shrink(holder.lives);
    suspects.offer(
        std::move(waste), std::move(savings),
        {.is_bound = !is_done, .is_trade_off = !is_done && suspects.is_settled(holder.lives[0])});
  }
}

// The shortest start of a module's path under which no weight is used. Empty if that is one of many
// alike, such as an expert that no token chose.
std::string unused_part(const std::string& path, const std::set<std::string>& used) {
  for (std::size_t end = path.find('.');; end = path.find('.', end + 1)) {
    std::string part = path.substr(0, end);
    if (std::isdigit(static_cast<unsigned char>(part[part.rfind('.') + 1])) != 0) return "";
    const auto inside = used.lower_bound(part + '.');
    if (!used.contains(part) && (inside == used.end() || !inside->starts_with(part + '.')))
      return part;
    if (end == std::string::npos) return "";
  }
}

// The weights of earlier models that one line built, as for each fold or trial.
Lives earlier_copy(const Suspects& suspects, const Lives& weights, const Window& window) {
  const Program& program = suspects.program;
  // The models of an ensemble are all built before any of them runs.
  Tick newest = 0;
  for (const Index life : weights) newest = std::max(newest, program.life(life).born);
  const auto is_over = [&](Index life) {
    return !may_be_read_unseen(suspects, life) &&
           program.life(life).block.last_use < window.own_ticket &&
           !is_used_in(program, life, newest, kNever);
  };
  Lives earlier;
  std::set<std::string> old_modules;
  std::set<std::string> modules;
  for (const Index life : weights) {
    (is_over(life) ? old_modules : modules).insert(suspects.module(life));
    if (is_over(life)) earlier.push_back(life);
  }
  return old_modules == modules ? earlier : Lives();
}

// The first few variables that lead to the blocks, each with the start that its paths share.
std::string holders_of(const Suspects& suspects, const Lives& lives) {
  constexpr std::size_t kMostVariables = 3;
  std::map<std::string, std::string> paths;
  for (const Index life : lives) {
    const std::string path = suspects.own_holder(life);
    if (path.empty() || paths.size() == kMostVariables) continue;
    std::string& shared = paths.try_emplace(variable_of(path), path).first->second;
    shared = common_path(shared, path);
  }
  std::string all;
  for (const auto& [variable, path] : paths) all += (all.empty() ? "" : ", ") + path;
  return all;
}

void offer_weights(Suspects& suspects, Form form, const std::string& name, const Lives& weights) {
  const Program& program = suspects.program;
  Waste waste = suspects.describe(form, weights);
  waste.name = name;
  if (form == Form::kEarlierModel) {
    waste.name = suspects.own_holder(weights.front());
    if (suspects.is_explained(weights.front())) return;
  } else if (form == Form::kUnusedModel) {
    waste.holder = holders_of(suspects, weights);
  }
  const bool is_freed = form == Form::kUnusedModel || form == Form::kEarlierModel;
  Savings savings;
  if (!is_freed) savings.shrink(weights);
  Tick last = 0;
  for (const Index life : weights) {
    const auto uses = program.uses_of(life);
    last = std::max(last, uses.empty() ? program.life(life).born : uses.back().tick);
  }
  for (const Index life : is_freed ? weights : Lives()) savings.deaths.add(program, life, last);
  // The gradients and the optimizer's state of an earlier model go with it.
  if (form == Form::kEarlierModel) {
    for (const Index life : suspects.at_peak([&](Index each) {
           const auto uses = program.uses_of(each);
           return suspects.is_model_state(each) && program.life(each).born < last &&
                  (uses.empty() || uses.back().tick < suspects.search.peak.tick);
         }))
      savings.shrink({life});
  }
  Terms terms{.is_bound = form != Form::kUnusedModel, .is_trade_off = form == Form::kIdleModel};
  if (suspects.device.is_cpu()) terms.caveat = Caveat::Kind::kOtherBranchMayRead;
  if (form == Form::kIdleModel && suspects.bytes(weights) < kLargeTradeOff) return;
  if (is_freed || !suspects.device.is_cpu())
    suspects.offer(std::move(waste), std::move(savings), terms);
}

void find_unused_weights(Suspects& suspects, const Window& window) {
  const Program& program = suspects.program;
  const Lives weights = suspects.at_peak([&](Index life) {
    return suspects.role(life) == Role::kParameter && !suspects.module(life).empty();
  });
  const History::ModuleCall& first = program.call(program.model_calls().front());
  if (!first.returned) return;
  const auto is_over = [&](Index life) {
    return !may_be_read_unseen(suspects, life) && program.life(life).block.last_use < window.ticket;
  };
  std::set<std::string> used;
  std::map<std::pair<std::string, std::string>, Lives> models;  // Two may be of one class.
  for (const Index life : weights) {
    if (!is_over(life)) used.insert(suspects.module(life));
    models[{model_of(suspects.module(life)), program.line_of_life(life)}].push_back(life);
  }
  const bool is_pipeline =
      !window.is_building && suspects.has_frame(first.stack, "diffusers/pipelines/");
  std::map<std::string, Lives> parts;
  Lives resting;
  std::map<std::pair<Form, std::string>, Lives> wholes;  // Each line builds only part of a model.
  const auto add = [&](Form form, const std::string& model, const Lives& own) {
    Lives& whole = wholes[{form, model}];
    whole.insert(whole.end(), own.begin(), own.end());
  };
  // Training goes on after an evaluation that was cut short.
  const bool ends_in_evaluation = program.is_cut_short() && !window.is_building &&
                                  !program.builds_graph(program.call(program.model_calls().back()));
  std::set<std::string> in_training;
  for (const Index call : program.model_calls()) {
    if (program.is_trained(program.call(call)))
      in_training.insert(model_of(program.text(program.call(call).path)));
  }
  const auto is_trained = [&](Index life) {
    const auto uses = program.uses_of(life);
    return std::any_of(uses.begin(), uses.end(),
                       [&](const History::Use& use) { return program.is_backward(use.op); });
  };
  for (const auto& [key, own] : models) {
    if (ends_in_evaluation && in_training.contains(key.first)) continue;
    const bool is_running = key.first == model_of(program.text(window.model));
    if (is_pipeline && !is_running) {
      resting.insert(resting.end(), own.begin(), own.end());
    } else if (std::all_of(own.begin(), own.end(), is_over) &&
               (!is_running || used.contains(suspects.module(own.front())))) {
      add(Form::kUnusedModel, key.first, own);
    } else if (const Lives earlier = earlier_copy(suspects, own, window); !earlier.empty()) {
      add(Form::kEarlierModel, key.first, earlier);
    } else if (!is_running && !window.is_building &&
               std::none_of(own.begin(), own.end(),
                            [&](Index life) {
                              return may_be_read_unseen(suspects, life) || is_trained(life);
                            }) &&
               program.history.failure == 0) {
      add(Form::kIdleModel, key.first, own);
    } else if (program.history.failure == 0 || program.model_calls().size() > 1) {
      for (const Index life : own) {
        if (is_over(life)) parts[unused_part(suspects.module(life), used)].push_back(life);
      }
    }
  }
  for (const auto& [key, own] : wholes) offer_weights(suspects, key.first, key.second, own);
  parts.erase("");
  for (const auto& [name, own] : parts) offer_weights(suspects, Form::kUnusedModel, name, own);
  if (!resting.empty() && !suspects.has_frame(first.stack, "accelerate/hooks.py"))
    offer_weights(suspects, Form::kIdlePipelineModel, model_of(program.text(window.model)),
                  resting);
}

// One that is built beside a model that runs on, and is never called, as to merge or convert
// weights.
void find_spare_model(Suspects& suspects, const Window& window) {
  const Program& program = suspects.program;
  if (!window.is_building || suspects.device.is_cpu() || program.history.failure != 0 ||
      program.call(program.model_calls().back()).begin < window.begin)
    return;
  const auto is_spare = [&](Index life) {
    return program.life(life).born > program.call(program.model_calls().front()).begin &&
           suspects.role(life) == Role::kOther && program.life(life).died != kNever &&
           suspects.is_from(life, "torch/nn/modules/", "__init__");
  };
  const Lives built = suspects.at_peak(is_spare);
  if (built.empty() || suspects.bytes(built) < suspects.share_of_peak(4)) return;
  suspects.offer(suspects.describe(Form::kSpareModel, built), Savings(suspects.all(is_spare)));
}

}  // namespace

void find_unused(Suspects& suspects) {
  const std::optional<Window> window = window_of(suspects);
  if (!window || !can_see_uses(suspects.program)) return;
  find_unused_tensors(suspects, *window);
  find_spare_model(suspects, *window);
  if (!suspects.program.is_compiled() && !suspects.program.is_sharded())
    find_unused_weights(suspects, *window);
}

}  // namespace opmem::report::advice
