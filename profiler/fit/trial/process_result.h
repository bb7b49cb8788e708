// What each process of a trial tells of itself, through _virtual_gpu/results.py or the stand-in.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fit/changes.h"
#include "fit/sandbox/posix.h"
#include "serving_result.h"

namespace opmem::fit {

/// Why opmem stopped a process. After kTimeSpent the command goes on, and after the others it ends.
enum class Stop { kNone, kEnoughSteps, kTimeSpent, kOutOfMemory, kRefused, kRankFailed };

enum class Phase { kStep, kLargestBatch, kEvaluation, kSave, kNoGrad };
std::string name_of(Phase phase);

// Steps are numbered as in a whole run, so the numbers in these two include skipped steps.

/// The bytes in tensors as a step ended.
struct StepSample {
  std::int64_t step = 0;
  std::vector<std::int64_t> bytes;   ///< For each card.
  std::int64_t stage = 0;            ///< Rises with each new kind of optimizer.
  double seconds = 0;                ///< The estimate of a real card's time so far.
  std::int64_t requested = 0;        ///< The bytes of all allocations so far.
  std::int64_t backward_passes = 0;  ///< So far.
};

/// An epoch or a training was ended early.
struct Cut {
  std::int64_t step = 0;
  std::int64_t skipped = 0;  ///< 0 if the number is not known.
};

/// An evaluation that was ended early.
struct Shortened {
  std::string line;
  std::int64_t host_growth = 0;  ///< What its other batches would have added on the host.
};

struct LargestBatch {
  std::int64_t measured = 0;  ///< There may not be time to measure all of the samples.
  std::int64_t samples = 0;   ///< As in Measuring.
};

/// How far the reading of a dataset for its samples' sizes has come.
struct Measuring {
  std::int64_t measured = 0;
  std::int64_t samples = 0;  ///< 0 for a stream, of which `measured` counts batches.
  double seconds_left = 0;
};

/// Each rank may have its own data, so rank 0 plays the others: see trial/shares/.
struct Shares {
  std::string line;  ///< The program's, that says so.
  std::int64_t ranks = 0;
  std::int64_t played = 0;  ///< By this trial or an earlier one.
  bool is_uneven = false;
  bool is_same = false;  ///< Those that were played have rank 0's data after all.
  double seconds_left = 0;
  std::string obstacle;  ///< Why no more were played, such as "rank 3 failed".

  bool is_partial() const { return (played < ranks && !is_same) || !obstacle.empty(); }
};

/// Lines of the user's code.
struct CodeBlock {
  std::string file;
  std::int64_t first_line = 0;
  std::int64_t last_line = 0;
  std::vector<std::string> calls;
  bool trains = false;
};

struct LinesRun {
  std::string file;
  std::vector<std::int64_t> lines;
};

/// A counter of the program's steps or epochs was set forward: see trial/schedules/.
struct Visit {
  std::string name;
  std::int64_t value = 0;
};

/// One that a real job may take, and no run did: see trial/schedules/branches.py.
struct OpenBranch {
  std::string file;
  std::int64_t line = 0;  ///< Of its test.
  std::int64_t first_line = 0;
  std::vector<int> open_clauses;
};

/// The peaks so far of what a process takes from one card without torch's allocator.
struct OutsideUse {
  int device = 0;
  std::int64_t bytes = 0;
  std::int64_t card_bytes = 0;  ///< Together with the allocator's segments.
  std::int64_t refused = 0;     ///< A request that failed, unless one as large succeeded later.
  bool took_less = false;       ///< A smaller request succeeded after that one.
};

/// A call that the virtual GPU lacks.
struct MissingCall {
  std::string call;
  std::string library;  ///< The caller's file. Empty for ctypes.
  std::string line;     ///< The program's. Empty outside Python.
  std::string way_round;
  bool is_optional = false;  ///< Real cards refuse it too, and it takes no memory.
};

struct ProcessResult {
  /// A checksum of its arguments, folder and environment. 0 until it uses the card.
  std::int64_t command = 0;
  bool is_expandable = false;  ///< torch's allocator has expandable_segments.
  bool is_native = false;      ///< It has no Python, so the stand-in sends all that is known.
  bool reads_results = false;  ///< Of a native one: it copies from the card, where no kernel ran.
  bool has_ended = false;      ///< By itself or by a stop, and not by a kill.
  Stop stop = Stop::kNone;
  /// The program's line. After kOutOfMemory, that of an `except` around it, if there is one. After
  /// kRefused or kRankFailed, a sentence.
  std::string stopped_at;
  std::int64_t rank = 0;        ///< The one that opmem made it play.
  std::int64_t group_rank = 0;  ///< The same, unless the program starts its ranks itself.
  std::int64_t ranks = 0;
  std::int64_t communicators = 0;  ///< The most that NCCL had on one card.
  std::string torch_version;
  std::int64_t host_ranks = 0;      ///< Those that share its host.
  std::int64_t host_allocated = 0;  ///< The peak of CPU and pinned memory, with no mapped file.
  /// If not 0, the peak as it loaded a model for all ranks. `host_allocated` is then of what
  /// followed.
  std::int64_t host_loading_alone = 0;
  std::int64_t mapped_files = 0;      ///< The bytes of all that it loaded tensors from.
  bool streams_weights = false;       ///< They go from those files straight to their devices.
  std::int64_t offloaded_to_cpu = 0;  ///< Bytes of weights that a device_map left off the cards.
  std::int64_t offloaded_to_disk = 0;
  std::vector<OutsideUse> outside;   ///< From the stand-in. A card's last entry holds.
  std::int64_t managed = 0;          ///< From the stand-in: the peak of cudaMallocManaged's memory.
  std::int64_t cudnn_workspace = 0;  ///< From the stand-in: the largest of a chosen engine.
  std::string not_modelled;          ///< Where a real card would hold more than the virtual one.
  std::vector<MissingCall> missing;  ///< From the stand-in.
  std::string died_in;               ///< The one of those from which a fatal exception came.
  bool wanted_more_cards = false;    ///< By the words of a fatal exception.

  std::optional<Serving> serving;

  std::int64_t steps = 0;
  std::int64_t batches = 0;  ///< Of the latest evaluation.
  std::int64_t length = 0;   ///< The last step of a trainer or a loop that is running, or 0.
  bool has_optimizer = false;
  std::string idle_optimizer;  ///< The line that made an optimizer which took no step.
  std::vector<StepSample> samples;
  std::vector<std::int64_t> buffered;     ///< Bytes on each card in buffers that are not full.
  std::vector<std::int64_t> buffer_room;  ///< What those will have added once they are.

  std::optional<LargestBatch> largest_batch;
  Measuring measuring;  ///< While that goes on for long. Otherwise it is all 0.
  std::optional<Shares> shares;
  /// Runs of other ranks that say nothing of the job, by their `attempt`.
  std::vector<std::int64_t> discarded;
  std::int64_t attempt = 0;  ///< Numbers the runs of those that are played for their data.
  std::optional<Measuring> unmeasured;      ///< The samples differ in size, and not all were read.
  std::optional<Measuring> taken_as_alike;  ///< Those that were read are, and others remain.
  std::vector<Phase> phases;                ///< The evaluations and saves that a known trainer ran.
  std::vector<Cut> cuts;
  std::int64_t skipped_epochs = 0;  ///< The last ones of a known trainer, which never began.
  std::vector<Shortened> shortened;
  std::int64_t skipped_tokens = 0;  ///< Generated ones, for which the model did not run.
  std::int64_t skipped_passes = 0;  ///< Of gradient accumulation.
  /// The line of a shortened evaluation whose outputs may have come to the card.
  std::string partial_outputs;
  std::vector<CodeBlock> not_run;
  bool has_schedule = false;  ///< What it does depends on a counter that did not reach its end.
  std::vector<Visit> visits;
  std::vector<OpenBranch> open_branches;
  std::vector<std::string> taken_branches;  ///< The lines of those that it was made to take.
  std::vector<std::string> draws;   ///< The lines whose random numbers were given their ends.
  std::vector<LinesRun> lines_run;  ///< Only while it looks ahead.
  bool is_unfinished = false;       ///< It was stopped in work that neither repeated nor ended.

  JobFacts job;
  std::vector<ChangeResult> changes;  ///< In pieces, which change_results() joins.

  // Of the latest out-of-memory error.
  Phase failed_in = Phase::kStep;
  std::string retried_at;          ///< The `except` that tried again.
  std::int64_t retried_after = 0;  ///< This many steps.

  // See fork_servers.h. The first is a trial's, and the others are its server's.
  bool is_forked = false;
  std::optional<int> forked_status;  ///< Less than 0 for a signal.
  bool can_fork_again = false;

  bool has_declined_to_serve() const { return serving && serving->has_declined(); }
  /// It looked ahead, so its steps are not consecutive.
  bool has_jumped() const { return !lines_run.empty(); }
  /// Its looking ahead changed what it did.
  bool has_seen_later_steps() const {
    return !visits.empty() || !draws.empty() || !taken_branches.empty();
  }
  bool is_stopped() const { return stop == Stop::kEnoughSteps || stop == Stop::kTimeSpent; }
  bool has_skipped() const {
    return is_stopped() || !cuts.empty() || !shortened.empty() || skipped_tokens != 0 ||
           skipped_passes != 0 || !visits.empty() || has_jumped();
  }
  std::int64_t skipped_steps() const;
};

/// A named pipe, to which the processes write lines of JSON.
class ResultPipe {
 public:
  explicit ResultPipe(const std::filesystem::path& path);

  int descriptor() const { return pipe_.get(); }
  /// Takes in what has arrived, without waiting.
  void read();
  void forget(std::int64_t process) { results_.erase(process); }
  void forget_all() { results_.clear(); }
  /// By process id.
  const std::map<std::int64_t, ProcessResult>& results() const { return results_; }

 private:
  sandbox::Descriptor pipe_;
  std::string unfinished_line_;
  std::map<std::int64_t, ProcessResult> results_;
};

}  // namespace opmem::fit
