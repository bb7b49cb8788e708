#include "process_result.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

namespace opmem::fit {

// The functions that nlohmann::json looks for.
// NOLINTBEGIN(misc-use-internal-linkage)
void from_json(const nlohmann::json& given, Change::Kind& kind) {
  kind = kind_named(given.get<std::string>()).value_or(Change::Kind{});
}
void to_json(nlohmann::json& made, Change::Kind kind) { made = to_string({kind}); }
// NOLINTEND(misc-use-internal-linkage)

// NOLINTBEGIN: the macros' arrays.
NLOHMANN_JSON_SERIALIZE_ENUM(Stop, {{Stop::kNone, nullptr},
                                    {Stop::kEnoughSteps, "steps"},
                                    {Stop::kTimeSpent, "time"},
                                    {Stop::kOutOfMemory, "memory"},
                                    {Stop::kRefused, "refusal"},
                                    {Stop::kRankFailed, "rank"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Phase, {{Phase::kStep, "step"},
                                     {Phase::kLargestBatch, "largest_batch"},
                                     {Phase::kEvaluation, "evaluation"},
                                     {Phase::kSave, "save"},
                                     {Phase::kNoGrad, "no_grad"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MissingCall, call, library, line, way_round, is_optional)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepSample, step, bytes, stage, seconds, requested,
                                   backward_passes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cut, step, skipped)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LargestBatch, measured, samples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measuring, measured, samples, seconds_left)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Shares, line, ranks, played, is_uneven, is_same, seconds_left,
                                   obstacle)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CodeBlock, file, first_line, last_line, calls, trains)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LinesRun, file, lines)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Visit, name, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OpenBranch, file, line, first_line, open_clauses)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutsideUse, device, bytes, card_bytes, refused, took_less)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Shortened, line, host_growth)
NLOHMANN_JSON_SERIALIZE_ENUM(JobFacts::Trainer, {{JobFacts::Trainer::kNone, ""},
                                                 {JobFacts::Trainer::kTransformers, "transformers"},
                                                 {JobFacts::Trainer::kTrl, "trl"},
                                                 {JobFacts::Trainer::kLightning, "lightning"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobFacts, trainer, batch, accumulation, global_batch, eval_batch,
                                   keeps_global_batch, blocks, checkpointed_blocks, dtype,
                                   parameters, trainable_parameters, is_sharded, has_adapters,
                                   has_master_shards, possible, obstacles)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Change, kind, number)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ChangeResult, change, is_applied, edit, refusal)
NLOHMANN_JSON_SERIALIZE_ENUM(Serving::Stage, {{Serving::Stage::kLoading, "loading"},
                                              {Serving::Stage::kProfiling, "profiling"},
                                              {Serving::Stage::kWarmingUp, "warming_up"},
                                              {Serving::Stage::kReady, "ready"},
                                              {Serving::Stage::kShareNotFree, "share_not_free"},
                                              {Serving::Stage::kCacheTooSmall, "cache_too_small"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Serving::Sizing, {{Serving::Sizing::kEstimated, "estimated"},
                                               {Serving::Sizing::kMeasured, "measured"},
                                               {Serving::Sizing::kFixed, "fixed"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Serving, stage, sizing, version, utilization,
                                                max_model_len, tensor_parallel_size, heads,
                                                kv_heads, margin, cuda_graphs, weights,
                                                activation_peak, kv_cache, kv_tokens,
                                                max_concurrency, request_bytes, longest_request)
// NOLINTEND

namespace {

template <class Value>
void take(const nlohmann::json& given, Value& field) {
  given.get_to(field);
}

template <class Value>
void take(const nlohmann::json& given, std::optional<Value>& field) {
  field = given.get<Value>();
}

template <class Item>
void take(const nlohmann::json& given, std::vector<Item>& field) {
  for (const nlohmann::json& item : given) field.push_back(item.get<Item>());
}

void update(ProcessResult& result, const nlohmann::json& message) {
  const auto field = [&](const char* name, auto& value) {
    if (message.contains(name)) take(message[name], value);
  };
  field("command", result.command);
  field("is_expandable", result.is_expandable);
  field("is_native", result.is_native);
  field("reads_results", result.reads_results);
  field("has_ended", result.has_ended);
  field("stop", result.stop);
  field("stopped_at", result.stopped_at);
  field("missing", result.missing);
  field("died_in", result.died_in);
  field("wanted_more_cards", result.wanted_more_cards);
  field("rank", result.rank);
  field("ranks", result.ranks);
  field("communicators", result.communicators);
  field("torch_version", result.torch_version);
  field("host_ranks", result.host_ranks);
  field("host_allocated", result.host_allocated);
  field("host_loading_alone", result.host_loading_alone);
  field("mapped_files", result.mapped_files);
  field("streams_weights", result.streams_weights);
  field("offloaded_to_cpu", result.offloaded_to_cpu);
  field("offloaded_to_disk", result.offloaded_to_disk);
  field("outside", result.outside);
  field("managed", result.managed);
  field("cudnn_workspace", result.cudnn_workspace);
  field("not_modelled", result.not_modelled);
  field("serving", result.serving);
  field("steps", result.steps);
  field("batches", result.batches);
  field("length", result.length);
  field("has_optimizer", result.has_optimizer);
  field("idle_optimizer", result.idle_optimizer);
  field("samples", result.samples);
  field("buffered", result.buffered);
  field("buffer_room", result.buffer_room);
  field("largest_batch", result.largest_batch);
  field("measuring", result.measuring);
  field("shares", result.shares);
  field("discarded", result.discarded);
  field("attempt", result.attempt);
  field("group_rank", result.group_rank);
  field("unmeasured", result.unmeasured);
  field("taken_as_alike", result.taken_as_alike);
  field("phases", result.phases);
  field("cuts", result.cuts);
  field("skipped_epochs", result.skipped_epochs);
  field("shortened", result.shortened);
  field("skipped_tokens", result.skipped_tokens);
  field("skipped_passes", result.skipped_passes);
  field("partial_outputs", result.partial_outputs);
  field("not_run", result.not_run);
  field("has_schedule", result.has_schedule);
  field("visits", result.visits);
  field("open_branches", result.open_branches);
  field("taken_branches", result.taken_branches);
  field("draws", result.draws);
  field("lines_run", result.lines_run);
  field("is_unfinished", result.is_unfinished);
  field("job", result.job);
  field("changes", result.changes);
  field("is_forked", result.is_forked);
  field("forked_status", result.forked_status);
  field("can_fork_again", result.can_fork_again);
  field("failed_in", result.failed_in);
  field("retried_at", result.retried_at);
  field("retried_after", result.retried_after);
}

}  // namespace

std::string name_of(Phase phase) { return nlohmann::json(phase); }

std::int64_t ProcessResult::skipped_steps() const {
  std::int64_t sum = 0;
  for (const Cut& cut : cuts) sum += cut.skipped;
  return sum;
}

ResultPipe::ResultPipe(const std::filesystem::path& path) {
  sandbox::checked(mkfifo(path.c_str(), S_IRUSR | S_IWUSR));
  // Also for writing, so that it never reads as ended between two writers.
  pipe_ = sandbox::Descriptor(open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
}

void ResultPipe::read() {
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = ::read(pipe_.get(), buffer.data(), buffer.size())) > 0;) {
    for (const char byte : std::string_view(buffer.data(), size)) {
      unfinished_line_ += byte;
      if (byte != '\n') continue;
      const auto message = nlohmann::json::parse(unfinished_line_, nullptr, false);
      if (message.is_object()) update(results_[message["pid"]], message);
      unfinished_line_.clear();
    }
  }
}

}  // namespace opmem::fit
