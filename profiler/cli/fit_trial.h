// One run of the program on the virtual GPU, and what it shows.
#pragma once

#include "dry_run.h"
#include "relay.h"
#include "system.h"
#include "traces.h"
#include "virtual_gpu/cards.h"

namespace opmem::cli {

/// What all the trials of one `opmem fit` share.
struct FitSetting {
  virtual_gpu::Machine machine;
  std::int64_t capacity = 0;
  std::int64_t margin = 0;
  std::int64_t ranks = 0;  ///< 0 leaves it to the command's launcher, if it has one.
  std::int64_t steps = 0;
  std::int64_t most_steps = 0;  ///< While each step leaves more alive than the one before.
  bool keeps_stdout = false;    ///< The program's output goes to stderr.
  std::optional<sandbox::Options> sandbox = {};

  /// What PyTorch's allocator may take.
  std::int64_t room() const { return capacity - margin; }
};

enum class Variant {
  kAsGiven,
  kUnlimited,   ///< The card says what it is, but lends whatever is asked for.
  kExpandable,  ///< With PyTorch's expandable_segments.
};

enum class Verdict { kFits, kTooLarge, kUnknown };

struct Trial {
  std::shared_ptr<const sandbox::ScratchFolder> folder;
  sandbox::Effects effects;
  std::vector<Trace> traces;  ///< Those that used a card. The first is the one that is judged.
  c10_mem::Device device = c10_mem::kCPU;  ///< Its fullest card, or the one that ran out.
  /// Why the program was stopped, as _virtual_gpu/ending.py tells it: "steps", "memory" or
  /// "refusal". Empty if it ended by itself.
  std::string reason;
  std::string message;

  Verdict verdict = Verdict::kUnknown;
  std::string cause;  ///< Why it is unknown.
  /// It is unknown only because a real card would hold more, so the figures are lower bounds.
  bool lacks_bytes = false;
  std::int64_t allocated = 0;
  std::int64_t reserved = 0;
  std::int64_t steps = 0;

  /// It ran as far as it was meant to, with no error.
  bool is_complete() const { return verdict == Verdict::kFits || lacks_bytes; }
  /// What the judged process noted under "fit.KEY". Empty or 0 if nothing.
  std::string note(const std::string& key) const;
  std::int64_t number(const std::string& key) const;
};

/// Whether the environment already asks for expandable segments.
bool is_expandable_set();

Trial run_trial(const FitSetting& setting, const std::vector<std::string>& command,
                Variant variant);

/// Gives a verdict and figures to a trial that has all of its traces and its reason.
void judge(Trial& trial, const FitSetting& setting, const Ending& ending);

}  // namespace opmem::cli
