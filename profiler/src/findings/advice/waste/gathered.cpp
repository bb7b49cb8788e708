// One for each turn: what a loop gathers, such as each evaluation batch's outputs.

#include "findings/advice/waste/arrays.h"

namespace opmem::report::advice {
namespace {

constexpr std::size_t kFewestTurns = 4;

// How many different calls of a model the blocks follow.
std::size_t turns_of(const Suspects& suspects, const Lives& lives) {
  const Program& program = suspects.program;
  const std::vector<Index>& calls = program.model_calls();
  // With no model, a list on the host is more likely data than results.
  if (calls.empty() && !suspects.device.is_cpu()) return lives.size();
  std::set<std::ptrdiff_t> turns;
  std::size_t earlier = 0;  // From the steps that the history leaves out.
  for (const Index life : lives) {
    const History::Life& block = program.life(life);
    if (block.inherited) {
      earlier += block.block.is_preexisting() ? 0 : 1;
      continue;
    }
    turns.insert(
        std::partition_point(calls.begin(), calls.end(),
                             [&](Index call) { return program.call(call).begin < block.born; }) -
        calls.begin());
  }
  // A loop may also make its results on the card with no model, as when it renders frames.
  const Index maker = suspects.maker(lives.front());
  const History::Op& op = program.op(maker);
  const bool is_own_loop = !suspects.device.is_cpu() && op.module == 0 &&
                           !program.inputs_of(maker).empty() &&
                           program.recorded_in(op.begin, op.end).empty();
  const auto alike = static_cast<std::size_t>(std::ranges::count_if(lives, [&](Index life) {
    return suspects.op_name(life) == suspects.op_name(lives.front()) &&
           suspects.size(life) == suspects.size(lives.front());
  }));
  return std::max(turns.size() + earlier, is_own_loop && alike >= 4 * kFewestTurns ? alike : 0);
}

// The blocks of `all = cat([all, new])`: each is larger than the last, which it outlives.
Lives regrown(const Suspects& suspects, Index life) {
  const Program& program = suspects.program;
  if (!is_made_by(suspects, life, "cat concat concatenate vstack hstack append") &&
      !suspects.is_from(life, "trainer_pt_utils.py", "nested_concat"))
    return {};
  const Lives all = suspects.all([&](Index each) {
    return suspects.stack(each) == suspects.stack(life) &&
           program.life(each).born <= program.life(life).born;
  });
  std::size_t turns = 0;
  Index later = life;
  for (auto each = all.rbegin(); each != all.rend(); ++each) {
    const History::Life& block = program.life(*each);
    if (suspects.size(*each) >= suspects.size(later) ||
        3 * suspects.size(*each) < suspects.size(later) || block.died < program.life(later).born)
      continue;
    later = *each;
    ++turns;
  }
  if (turns + 1 < kFewestTurns) return {};
  return suspects.all([&](Index each) { return suspects.stack(each) == suspects.stack(life); });
}

// The library's own option serves better than general advice.
Form gathering_form(const Suspects& suspects, Index life, const std::string& holder) {
  const auto holds = [&](std::string_view part) { return holder.find(part) != std::string::npos; };
  if (suspects.is_from(life, "torchmetrics/") || holds(".preds[") || holds(".target["))
    return Form::kMetricInputs;
  if (holds(".output_chunks[")) return Form::kPipelineOutputs;
  if (holds(".<cycle>")) return Form::kCycledBatches;
  if (suspects.is_from(life, "transformers/generation/")) return Form::kGenerationOutputs;
  if (suspects.is_from(life, "loops/prediction_loop.py")) return Form::kLightningPredictions;
  const bool is_trainers =
      suspects.is_from(life, "transformers/trainer.py", "evaluation_loop") &&
      (suspects.is_from(life, "trainer_pt_utils.py") || suspects.program.life(life).returned);
  return is_trainers ? Form::kTrainerPredictions : Form::kGatheredOutputs;
}

// Up to the peak, and since the loop last began.
std::int64_t turns_of_regrown(const Suspects& suspects, const Lives& all, std::int64_t size) {
  std::int64_t turns = 0;
  Tick alive_until = 0;
  for (const Index life : all) {
    const History::Life& block = suspects.program.life(life);
    if (block.born > suspects.search.peak.tick || suspects.size(life) <= size / 100) continue;
    turns = block.born > alive_until ? 2 : turns + 1;
    alive_until = std::max(alive_until, block.died);
  }
  return turns;
}

bool offer_regrown(Suspects& suspects, const Lives& site) {
  const Lives all = regrown(suspects, site.front());
  if (all.empty()) return false;
  const std::string holder = suspects.holder(site.front());
  const Form form = gathering_form(suspects, site.front(), holder);
  // Of many that grow side by side, as a cache's do, only one is ever alive twice.
  if (form == Form::kGatheredOutputs && site.size() > kFewestTurns) return true;
  Waste waste = suspects.describe(form == Form::kGatheredOutputs ? Form::kRegrown : form, all);
  waste.name = holder;
  waste.count = turns_of_regrown(suspects, all, waste.size);
  // The same loop may also run for other callers, as an evaluation does at the end.
  const Lives everywhere =
      form != Form::kTrainerPredictions ? suspects.alike(all) : suspects.all([&](Index each) {
        return suspects.is_from(each, "trainer_pt_utils.py", "nested_concat");
      });
  Savings savings(everywhere);
  // The remedy also shrinks each batch's logits, which are otherwise alive in the next forward.
  for (const Index life : form == Form::kTrainerPredictions ? everywhere : Lives())
    savings.shrink(parts_of(suspects, life));
  return suspects.offer(std::move(waste), std::move(savings));
}

// Autograd's blocks wait for a backward, and have fixes of their own.
bool is_set_aside(const Suspects& suspects, Index life) {
  const Program& program = suspects.program;
  const auto uses = program.uses_of(life);
  const RetainerFacts* const holder =
      suspects.search.retainers.of_origin(program.life(life).block.origin);
  const History::Life& block = program.life(life);
  const History::Op& maker = program.op(suspects.maker(life));
  const bool is_saved = maker.module != 0 && !block.returned && block.attribute == 0 &&
                        !program.recorded_in(maker.begin, maker.end).empty();
  if (is_saved && (holder == nullptr || !holder->has_holder())) return false;
  return (holder == nullptr || holder->reasons.empty() || !holder->has_holder() ||
          holder->has(RetainerFacts::Reason::kNative)) &&
         std::none_of(uses.begin(), uses.end(), [&](const History::Use& use) {
           return use.tick > suspects.search.peak.tick && program.is_backward(use.op);
         });
}

// A dict or an lru_cache whose entries nearly all differ in size.
bool offer_entries(Suspects& suspects, const Lives& site) {
  constexpr std::size_t kManyShapes = 8;
  std::set<std::int64_t> sizes;
  for (const Index life : site) sizes.insert(suspects.program.life(life).block.requested);
  std::string holder = suspects.holder(site.front());
  Waste waste = suspects.describe(Form::kEntryPerShape, site);
  waste.name = holder;
  std::transform(holder.begin(), holder.end(), holder.begin(), [](char c) { return c | ' '; });
  const bool is_cache =
      holder.find("cache") != std::string::npos || holder.find("memo") != std::string::npos;
  return is_cache && sizes.size() >= kManyShapes && 2 * sizes.size() > site.size() &&
         suspects.offer(std::move(waste), Savings(site));
}

// The share of the block that its last reader takes, if that op also takes the other block.
double share_joined(const Suspects& suspects, Index life, Index other) {
  const std::vector<Index> readers = suspects.readers(life);
  if (readers.empty() || readers.back() == 0) return 1;
  std::int64_t read = 0;
  bool takes_other = false;
  for (const Operand& input : OpCall(suspects.program, readers.back()).inputs) {
    read += input.argument->life == life ? distinct_elements(input) : 0;
    takes_other |= input.argument->life == other;
  }
  return read == 0 || !takes_other
             ? 1
             : static_cast<double>(read) / static_cast<double>(suspects.elements(life));
}

void offer_pile(Suspects& suspects, Lives site) {
  const Program& program = suspects.program;
  // The step of the peak may still need its own block.
  if (std::erase_if(site, [&](Index each) { return !is_set_aside(suspects, each); }) > 1 ||
      site.empty())
    return;
  const Index life = site.front();
  const bool is_data =
      program.model_calls().empty() && program.inputs_of(suspects.maker(life)).empty();
  if (turns_of(suspects, site) < kFewestTurns || is_data) return;
  const History::Op& maker = program.op(suspects.maker(life));
  const bool awaits_backward =
      program.history.failure != 0 && suspects.maker(life) != 0 &&
      !program.recorded_in(maker.begin, maker.end).empty() &&
      program.op(program.recorded_in(maker.begin, maker.end)[0]).backward == 0;
  if (awaits_backward) return;
  const std::string holder = suspects.holder(life);
  // The line may add to the pile for other callers too, as in training and in evaluation.
  const Lives alike = suspects.alike(site);
  Lives pile = alike;
  std::erase_if(pile, [&](Index each) {
    return !suspects.is_at_peak(each) || suspects.module(each) != suspects.module(life);
  });
  if (pile.size() < site.size()) pile = site;
  const std::size_t turns = turns_of(suspects, pile);
  Waste waste = suspects.describe(gathering_form(suspects, life, holder), pile);
  waste.name = holder;
  waste.count = static_cast<std::int64_t>(turns);
  Terms terms;
  waste.share = share_joined(suspects, life, site[site.size() / 2]);
  if (waste.form == Form::kGatheredOutputs && waste.share <= 0.25) {
    waste.form = Form::kGatheredViews;
    waste.other_line = suspects.line_of_op(suspects.readers(life).back());
  }
  if (waste.form == Form::kGatheredOutputs && suspects.device.is_cpu()) {
    if (waste.bytes < 16 * kLeastWaste) return;
    terms = {.is_trade_off = true, .caveat = Caveat::Kind::kKeepsLess};
  }
  if (waste.form == Form::kMetricInputs || waste.form == Form::kGenerationOutputs)
    terms.caveat = Caveat::Kind::kKeepsLess;
  Savings savings(alike, 1.0 / static_cast<double>(turns));
  if (waste.form == Form::kMetricInputs) {  // Its compute() works on all of them.
    savings.shrink(suspects.all([&](Index each) {
      return suspects.is_from(each, "torchmetrics/") ||
             suspects.holder(each).find(".preds[") != std::string::npos;
    }));
  }
  // They may be joined at the end.
  const Lives joined = suspects.all([&](Index each) {
    if (suspects.size(each) < suspects.bytes(site) / 2 || is_array(suspects, each)) return false;
    const Lives parts = parts_of(suspects, each);
    return std::any_of(parts.begin(), parts.end(),
                       [&](Index part) { return suspects.stack(part) == suspects.stack(life); });
  });
  savings.shrink(suspects.alike(joined));
  suspects.offer(std::move(waste), std::move(savings), terms);
}

}  // namespace

void find_gathered(Suspects& suspects) {
  const Program& program = suspects.program;
  for (const Lives& site : suspects.sites_at_peak([&](Index life) {
         return !suspects.is_model_state(life) && !program.is_cache(life) &&
                !program.is_backward(program.life(life).op) && suspects.stack(life) != 0 &&
                !suspects.is_from(life, "_inductor/cudagraph_trees.py");
       })) {
    if (!offer_regrown(suspects, site) && !offer_entries(suspects, site))
      offer_pile(suspects, site);
  }
}

}  // namespace opmem::report::advice
