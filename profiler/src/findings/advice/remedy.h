// What each kind of fix offers. Every kind has a file, with one of the functions at the end.
#pragma once

#include "findings/advice/spans.h"
#include "findings/advice/statements.h"
#include "findings/retainers/retainers.h"

namespace opmem::report::advice {

/// One way to apply a remedy. The texts are those of Advice::Row.
struct Dose {
  std::string target;
  std::string change;
  std::string how;
  std::string cost;
  std::function<void(Spans&)> edit;
};

/// From the least to the most. It goes by kind and not by measured time, so that advice repeats.
enum class Cost : std::uint8_t {
  kNothing,
  kSlowerUpdate,
  kMoreCalls,
  kRecomputesHead,
  kRecomputesLayers,
};

/// The order in which edits apply: a later one also acts on the spans that an earlier one adds.
enum class Stage : std::uint8_t { kLifetimes, kRecomputation, kSizes };

struct Remedy {
  const char* kind;
  Cost cost = Cost::kNothing;
  Stage stage = Stage::kLifetimes;
  std::vector<Dose> doses;  // The weakest first.
  /// With no budget, only these are offered.
  std::size_t first_usual = 0;
  std::size_t last_usual = 0;
  /// It frees gradients between steps, or needs them there. Two that differ do not combine.
  enum class Gradients : std::uint8_t { kAsTheyAre, kFreed, kKept } gradients = {};
  /// Without it, the peak would go on rising after the steps that were recorded.
  bool mends_leak = false;
  /// Sentences that say why the program may then compute something else. Empty only if the trace
  /// shows that it does not.
  std::string changes = {};

  bool keeps_results() const { return changes.empty(); }
};

/// What the kinds are given, and add to.
struct Search {
  const Program& program;
  const Statements& statements;
  const Retainers& retainers;
  const Spans& spans;  // With no fix.
  Highest peak;
  std::vector<Remedy> remedies = {};

  /// A smaller saving is not worth a change.
  std::int64_t least() const { return std::max<std::int64_t>(peak.bytes / 100, 1); }
  std::int64_t peak_with(const Dose& dose) const;
  void add(const char* kind, Cost cost, Dose dose, std::string changes = {}) {
    remedies.push_back({kind, cost, Stage::kLifetimes, {std::move(dose)}});
    remedies.back().changes = std::move(changes);
  }
};

/// "31% more forward time", for `time` nanoseconds more in the calls of models that are trained.
std::string more_forward_time(std::int64_t time, std::int64_t forward_time);

/// Remedy::changes for a reason, which is a clause. Empty if that is.
std::string results_may_change(std::string_view why);

void find_drops(Search& search);
void find_checkpoints(Search& search);
void find_micro_batches(Search& search);
void find_unused_graphs(Search& search);
void find_optimizer_options(Search& search);
void find_chunks(Search& search);
void find_copies(Search& search);
void find_garbage(Search& search);
void find_donations(Search& search);

}  // namespace opmem::report::advice
