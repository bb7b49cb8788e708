// One run of a command on the virtual GPU, and what it shows.
#pragma once

#include <opmem/detail/doubts.h>
#include <opmem/report.h>

#include <functional>

#include "fit/launch.h"
#include "fit/sandbox/sandbox.h"
#include "fit/verdict/growth.h"
#include "fit/verdict/margin.h"
#include "process_result.h"
#include "virtual_gpu/values/guess_kinds.h"

namespace opmem::fit {

enum class Variant {
  kAsGiven,
  kUnlimited,   ///< The card reports its real capacity, but no allocation fails.
  kExpandable,  ///< With PyTorch's expandable_segments.
  kHighMargin,
};

class ForkServers;

struct TrialRequest {
  Command command;
  virtual_gpu::Machine machine;
  std::int64_t capacity = 0;
  Margin margin = {};
  std::optional<Margin> high_margin = {};  ///< Empty if the user gave the margin.
  std::int64_t communicators = 0;          ///< As many as trials have shown.
  std::int64_t ranks = 0;        ///< 0 leaves it to the command's launcher, if it has one.
  std::int64_t steps = 0;        ///< Stop after exactly this many. With 0, run the whole job.
  double seconds = 0;            ///< How long a process may go on with steps that repeat.
  double patience = 0;           ///< Seconds to wait for work that may yet end by itself.
  std::int64_t least_steps = 0;  ///< To run before any is skipped.
  Variant variant = Variant::kAsGiven;
  bool keeps_stdout = false;                     ///< The program's output goes to stderr.
  std::optional<sandbox::Options> sandbox = {};  ///< With none, nothing is protected.
  virtual_gpu::GuessEnd guess_end = virtual_gpu::GuessEnd::kUsual;
  std::optional<std::int64_t> host_memory = {};  ///< Of one host, for all of its ranks.
  // with_changes() sets these three.
  std::vector<Change> changes = {};
  std::int64_t unchanged_ranks = 0;
  int unchanged_cards = 1;
  bool is_probe = false;  ///< Stop after the second step, or the largest batch if there is one.
  /// If not 0, later steps are known to repeat those up to this one, and so they get no time.
  std::int64_t last_new_step = 0;
  bool looks_ahead = false;               ///< Set the program's counters forward, and then stop.
  std::vector<OpenBranch> branches = {};  ///< To take while it does so.
  bool has_whole_evaluations = false;     ///< Shorten only one that would outlast the patience.
  bool measures_all = false;  ///< Read every sample for its size, however long that takes.
  /// Where a trial leaves what the later ones need not find again.
  std::shared_ptr<const sandbox::ScratchFolder> shared_folder = {};
  bool keeps_files = false;  ///< The user gets what the program wrote in the sandbox.
  bool is_silent = false;    ///< The program gets no input, and its output is dropped.
  /// With these, trials fork from the end of the program's imports. Those have no `effects`.
  std::shared_ptr<ForkServers> fork_servers = {};

  bool has_real_writes() const { return !sandbox || !sandbox->writable.empty(); }
  /// What PyTorch's allocator may take.
  std::int64_t room() const { return capacity - margin.bytes(communicators); }
  std::int64_t room_of(const ProcessResult& process) const {
    return capacity -
           (process.serving ? process.serving->margin : margin.bytes(process.communicators));
  }
};

enum class Verdict { kFits, kTooLarge, kInconclusive };

/// Why a trial is inconclusive.
struct Cause {
  enum class Kind {
    kRefused,            ///< The virtual GPU cannot run what `detail` names.
    kUnprofiledProcess,  ///< `detail` says which, and why.
    kSignal,             ///< `number` killed the command.
    kException,          ///< `detail` is its type, and `number` its rank.
    kExitStatus,         ///< `number`.
    kChangeNotApplied,   ///< `change`, for the reason `detail`. With none, it never took effect.
    kRankFailed,         ///< `detail` says which, and how.
    kMissingCall,        ///< It failed after the call `missing`.
    kFallback,      ///< It went on after `missing`, and reserved `bytes`: -1 if that did not fit.
    kNoCudaMemory,  ///< No process took any, and none had Python.
    kCardUnused,
    kDoubtfulTrace,  ///< For the reason `doubt`.
    kOwnMemoryError,
    kWentOnAfterRefusal,  ///< A native program was refused `bytes` at `detail`, and then took less.
    kGuessDecides,   ///< It fits with one guess at the lines in `detail`, and not with another.
    kBranchDecides,  ///< It fits unless it takes the branch at `detail`.
    kGuessFailed,    ///< The run with another guess of the size at `detail` gave no figure.
    kTimedEnginesMayFail,  ///< cudnn.benchmark at `detail` leaves no room for a workspace of
                           ///< `bytes`.
    kTimedEnginesMayFit,  ///< With cudnn.benchmark at `detail`, only fragmentation made it run out.
    kSharedHost,          ///< The host is too small if all `number` ranks hold rank 0's `bytes`.
    kSharedCard,          ///< `number` processes, whose peaks add up to `bytes`.
    kNoStep,              ///< The optimizer from the line `detail` never stepped.
    kTrainingNotReached,  ///< It was stopped at the line `detail`, before any training.
    kUnfinished,  ///< It was stopped at the line `detail`, in work that neither repeated nor ended.
    kPartialOutputs,     ///< The evaluation at `detail` was too long, and its outputs matter.
    kUnmeasuredSamples,  ///< They differ in size, and `samples` says how many were read.
    kUnplayedRanks,      ///< Their data differs in size, and `shares` says how many were played.
    kEngineNotReady,     ///< The program went on after its serving engine failed to start.
    kTrainsAfterEngine,  ///< It was stopped at the line `detail`, as its serving engine was ready.
    kNotModelled,  ///< A real card would hold more at `detail`, so the figures are lower bounds.
  };
  Kind kind;
  std::string detail = {};
  std::int64_t number = 0;
  std::int64_t bytes = 0;
  std::optional<detail::Doubt> doubt = {};
  bool follows_skip = false;  ///< An error may be due to what opmem skipped.
  Change change = {};
  std::optional<MissingCall> missing = {};
  Measuring samples = {};
  Shares shares = {};

  bool is_failure() const {
    using enum Kind;
    return kind == kSignal || kind == kException || kind == kExitStatus || kind == kRankFailed;
  }
};

struct TraceFile {
  std::filesystem::path path;
  Report report;
  ProcessResult result;
  std::vector<Trend> growth = {};  ///< Of each card that grows, the fullest first.
};

struct CardPeaks {
  c10_mem::Device device;
  std::int64_t allocated = 0;
  std::int64_t reserved = 0;
};

/// One of several ranks that were played.
struct Stage {
  std::int64_t rank = 0;
  std::int64_t allocated = 0;
  std::int64_t reserved = 0;
  std::int64_t communicators = 0;
};

struct Trial {
  Verdict verdict = Verdict::kInconclusive;
  std::optional<Cause> cause;

  /// The fullest card, or the one that ran out, and its peaks.
  c10_mem::Device device = c10_mem::kCPU;
  std::int64_t allocated = 0;
  std::int64_t reserved = 0;
  std::int64_t outside = 0;      ///< Taken without torch's allocator. `reserved` includes it.
  std::int64_t paged_out = 0;    ///< Managed memory that the card has no room for. `host` has it.
  std::int64_t direct = 0;       ///< Of `allocated`: what a native program took from CUDA itself.
  std::int64_t host = 0;         ///< The peak of one process's tensors on the host.
  std::int64_t host_mapped = 0;  ///< Of `host`: mapped files, which the ranks of a host share.
  std::int64_t host_others = 0;  ///< The most that each further rank adds to `host`.
  std::vector<CardPeaks> cards;  ///< Each card that was used, with its highest process's peaks.
  /// The last failed allocation. If the program fits, torch did without it.
  std::optional<OutOfMemoryReport> failure;

  /// That of the process which is judged, with the stop of whichever process ended the command.
  ProcessResult result;
  bool has_whole_evaluations = false;  ///< It had to be run that way.
  std::optional<Cause> open_branch;    ///< It fits, but not once it is made to take that one.
  /// The peak with no branch taken by force, if this trial took some.
  std::optional<std::int64_t> unforced;
  bool has_commands_left = false;  ///< The command kept starting programs, and was ended.
  std::optional<Trend>
      filling;  ///< If it does not fit because steps that did not run would fill the card.

  std::vector<TraceFile> traces;  ///< Those that used a card. The first is the one that is judged.
  /// If several ranks were played: each of them, and the traces of those that are not judged.
  std::vector<Stage> stages;
  std::vector<TraceFile> other_ranks;
  std::optional<Shares> shares;  ///< If they were played for their data.
  sandbox::Effects effects;
  std::shared_ptr<const sandbox::ScratchFolder> folder;  ///< Holds the traces.

  const Report& report() const { return traces.front().report; }
  bool has_run_out() const {
    return verdict == Verdict::kTooLarge && !filling && !result.has_declined_to_serve();
  }
  /// Nothing was skipped.
  bool is_complete() const;
  bool is_lower_bound() const { return cause && cause->kind == Cause::Kind::kNotModelled; }
  /// It ran as far as it was meant to, with no error.
  bool has_figures() const {
    return verdict == Verdict::kFits || filling || is_lower_bound() ||
           result.has_declined_to_serve();
  }
};

/// Throws sandbox::Unavailable, and supervisor::Interrupted.
/// `on_news` gets the result so far of each process that is running.
Trial run_trial(const TrialRequest& request,
                const std::function<void(const ProcessResult&)>& on_news);

}  // namespace opmem::fit
