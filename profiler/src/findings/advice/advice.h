// The changes that lower a device's peak, each with the peak that it is predicted to give.
#pragma once

#include "findings/advice/change.h"
#include "query/details.h"
#include "query/framework.h"

namespace opmem::report {

/// What opmem::Fix is rendered from.
struct PredictedFix {
  advice::Change change;
  /// Empty only if the trace shows that the program then computes the same, but for rounding.
  std::optional<advice::Caveat> caveat;
  /// The time that it recomputes, as a share of the forward pass's CPU time. With
  /// Advice::has_time_estimate, as a share of a step's time on a real card.
  std::optional<double> recomputed_share;
  std::int64_t peak = 0;
  std::int64_t saves = 0;  ///< With a budget, on top of the fixes before it.
  When when;               ///< Where the peak then is.
  std::optional<std::pair<std::int64_t, std::int64_t>> range = {};  ///< See opmem::Fix.
  bool is_bound = false;                                            ///< Likewise.
  /// It saves memory that this peak does not count, such as a pool's free space.
  bool is_beyond_peak = false;
  /// It ends a waste of a tenth of the peak or more. Other fixes save little, or trade time or
  /// precision for memory.
  bool names_cause = false;

  bool keeps_results() const { return !caveat; }
};

struct Advice {
  enum class Search : std::uint8_t {
    kNotApplicable,  ///< The device held nothing, or another tool's file shows no waste.
    kNotRecorded,    ///< See can_advise.
    kRunTooLong,
    kPeakStepLost,  ///< The trace no longer holds all of that step.
    kTraceReused,   ///< A running profile has overwritten the report's events.
    kDone,
  };
  enum class LastStep : std::uint8_t { kFinished, kOutOfMemory, kKilled };

  c10_mem::Device device = c10_mem::kCPU;
  std::optional<std::int64_t> budget = {};
  std::int64_t peak = 0;  ///< With no fix.
  Search search = Search::kNotApplicable;
  /// With a budget, those to apply in turn. Else each by itself, largest saving first.
  std::vector<PredictedFix> fixes = {};
  /// With a budget: the fixes for waste that are no part of the plan, each by itself.
  std::vector<PredictedFix> others = {};
  /// With a budget: the bytes that the device has grown by, if no fix of the plan stops that.
  std::int64_t growth_left = 0;
  LastStep last_step = LastStep::kFinished;
  advice::Loop loop = advice::Loop::kOwn;
  Framework framework = {};
  ProfilerOptions options = {};
  bool has_time_estimate = false;
  bool is_compiled = false;  ///< By torch.compile.
  bool is_of_trial = false;  ///< Of `opmem fit`.
  advice::SafeChanges shown = {};

  /// The rest of an unfinished step may need more than any predicted peak.
  bool is_lower_bound() const { return last_step != LastStep::kFinished; }
};

/// Whether the profile recorded the ops and tensors that advice needs.
bool can_advise(const Report& report);

/// Another tool's file has stacks and lifetimes, which show some kinds of waste.
bool is_imported(const Report& report);

/// Replays the trace. Throws std::invalid_argument for a negative budget.
OPMEM_API Advice advise(const Report& report, c10_mem::Device device,
                        std::optional<std::int64_t> budget = {});

}  // namespace opmem::report
