// How far a verdict reaches: what ran, what was skipped, and the user's code that never ran.
#include <fmt/core.h>
#include <opmem/detail/notes.h>

#include "fit/verdict/outside.h"
#include "fit_output.h"

namespace opmem::cli {
namespace {

using fit::ProcessResult;

constexpr std::size_t kMostBlocksShown = 5;

std::string steps_words(std::int64_t steps) {
  return fmt::format("{} step{}", steps, steps == 1 ? "" : "s");
}

std::string with_and(std::vector<std::string> items) {
  if (items.size() < 2) return report::join(items, "");
  const std::string last = items.back();
  items.pop_back();
  return report::join(items, ", ") + " and " + last;
}

std::string largest_words(const fit::LargestBatch& batch) {
  if (batch.measured == batch.samples) return "the largest batch";
  if (batch.samples == 0)
    return fmt::format("the largest of its stream's first {} batches", batch.measured);
  return fmt::format("the largest batch from {} of its {} samples", batch.measured, batch.samples);
}

std::string ran_words(const ProcessResult& result) {
  if (result.is_native && result.is_stopped())
    return "into a loop of kernels whose memory had stopped growing";
  std::vector<std::string> parts;
  if (result.steps != 0) parts.push_back(steps_words(result.steps));
  if (result.largest_batch) parts.push_back(largest_words(*result.largest_batch));
  for (const fit::Phase phase : result.phases)
    parts.emplace_back(phase == fit::Phase::kSave ? "a save" : "an evaluation");
  const std::string line = report::printable(result.stopped_at);
  std::string end = result.is_stopped() ? "as far as " + line : "to its end";
  if (result.serving) {
    end = result.has_declined_to_serve() ? "until vLLM gave up" : "until vLLM was ready";
    end += (line.empty() ? "" : " at " + line) + ", uncompiled and with no weights read";
  }
  return parts.empty() ? end : with_and(parts) + ", " + end;
}

std::string command_words(const fit::TraceFile& trace) {
  std::int64_t reserved = 0;
  for (const c10_mem::Device card : fit::cards_used(trace))
    reserved = std::max(reserved, fit::reserved_on(trace, card));
  return fmt::format("{}, which reserves {}: ", report::clip(trace.report.process().command, 60),
                     format_bytes(reserved));
}

std::string skipped_facts(const ProcessResult& result) {
  const std::int64_t steps = result.skipped_steps();
  std::string text;
  if (!result.cuts.empty()) {
    const std::string epochs =
        result.skipped_epochs == 0
            ? ""
            : fmt::format(". {} of its epochs never began", result.skipped_epochs);
    text += fact("skipped", (steps != 0 ? steps_words(steps) : "the remaining steps") +
                                " of the training" + epochs);
  }
  if (result.skipped_passes != 0) {
    text += fact("skipped", fmt::format("{} of gradient accumulation, none larger than an earlier "
                                        "one of its step",
                                        result.skipped_passes == 1
                                            ? "a pass"
                                            : fmt::format("{} passes", result.skipped_passes)));
  }
  if (result.skipped_tokens != 0) {
    text += fact("skipped", fmt::format("the model's pass for {} generated tokens. Each generation "
                                        "and its cache still reached their full length",
                                        result.skipped_tokens));
  }
  std::vector<std::string> places;
  for (const auto& [place, host_growth] : result.shortened) {
    if (std::count(places.begin(), places.end(), place) != 0) continue;
    places.push_back(place);
    text += fact("skipped", "the rest of the batches at " + report::printable(place) +
                                ", as the card's memory had stopped growing");
  }
  return text;
}

std::string lines_fact(const char* words, std::vector<std::string> lines) {
  if (lines.empty()) return "";
  if (lines.size() > kMostBlocksShown) {
    const std::size_t more = lines.size() - kMostBlocksShown;
    lines.resize(kMostBlocksShown);
    lines.push_back(fmt::format("{} more", more));
  }
  return fact("ran", words + report::printable(with_and(lines)));
}

std::string not_read_fact(const fit::Measuring& read) {
  if (read.samples == 0) {
    return fact("not read",
                fmt::format("a stream beyond its first {} batches, which are all of one "
                            "size. If it has an end, --all-samples reads on",
                            read.measured));
  }
  return fact("not read", fmt::format("{} of {} samples, as the others are all of one size. "
                                      "--all-samples reads them, in about {}",
                                      read.samples - read.measured, read.samples,
                                      time_words(read.seconds_left)));
}

std::string not_run_facts(const ProcessResult& result) {
  std::string text;
  const std::vector<fit::CodeBlock>& blocks = result.not_run;
  for (std::size_t i = 0; i < std::min(blocks.size(), kMostBlocksShown); ++i) {
    const fit::CodeBlock& block = blocks[i];
    std::string words = fmt::format("{}:{}", block.file, block.first_line);
    if (block.last_line > block.first_line) words += fmt::format("-{}", block.last_line);
    if (!block.calls.empty()) words += ", which calls " + with_and(block.calls);
    text += fact("not run", report::printable(words));
  }
  if (blocks.size() > kMostBlocksShown) {
    text += fact("not run",
                 fmt::format("{} more, which --json lists", blocks.size() - kMostBlocksShown));
  }
  if (result.is_native && result.is_stopped())
    text += fact("not run", "the rest of that loop, and what follows it");
  if ((result.is_stopped() || !result.cuts.empty()) && !result.idle_optimizer.empty()) {
    text +=
        fact("not run", "a step of the optimizer from " + report::printable(result.idle_optimizer));
  }
  return text;
}

}  // namespace

std::string time_words(double seconds) {
  if (seconds < 120) return fmt::format("{:.0f} s", seconds);
  return seconds < 7200 ? fmt::format("{:.0f} minutes", seconds / 60)
                        : fmt::format("{:.0f} hours", seconds / 3600);
}

std::string unplayed_text(const fit::Shares& shares) {
  if (!shares.obstacle.empty()) {
    return fmt::format("Played after rank 0 had ended, {}, as shown above",
                       report::printable(shares.obstacle));
  }
  return fmt::format("Only {} of {} ranks were played. --all-samples plays the others, in about {}",
                     shares.played, shares.ranks, time_words(shares.seconds_left));
}

std::string visits_words(const std::vector<fit::Visit>& visits) {
  std::map<std::string, std::int64_t> latest;
  for (const auto& [name, value] : visits) latest[name] = value;
  std::vector<std::string> parts;
  parts.reserve(latest.size());
  for (const auto& [name, value] : latest)
    parts.push_back(fmt::format("{}={}", report::printable(name), value));
  return with_and(parts);
}

std::string reach_words(const fit::Trial& trial) {
  if (trial.result.has_jumped()) return ", in its first steps and some later ones";
  std::int64_t skipped = 0;
  for (const fit::TraceFile& trace : trial.traces) {
    const ProcessResult& result = trace.result;
    skipped += result.skipped_steps();
    if (!result.is_stopped()) continue;
    if (result.is_native || &trace != &trial.traces.front()) return ", as far as it ran";
    if (result.steps == 0) return ", as far as " + report::printable(result.stopped_at);
    return result.cuts.empty() ? ", for its first " + steps_words(result.steps)
                               : ", for the " + steps_words(result.steps) + " that ran";
  }
  if (trial.has_commands_left) return ", as far as it ran";
  if (trial.is_complete()) return ", to its end";
  if (skipped != 0) return fmt::format(", to its end with {} skipped", steps_words(skipped));
  return trial.result.skipped_tokens + trial.result.skipped_passes != 0
             ? ", to its end with some repeats skipped"
             : ", to its end with some batches skipped";
}

std::string reach_facts(const fit::TrialRequest& request, const fit::Trial& trial) {
  std::vector<const fit::TraceFile*> processes;
  for (const fit::TraceFile& trace : trial.traces) {
    if (trace.result.has_ended || &trace == &trial.traces.front()) processes.push_back(&trace);
  }
  processes.resize(std::min(processes.size(), kMostBlocksShown));  // The heaviest.
  std::ranges::sort(processes, {}, [](const fit::TraceFile* trace) {
    return detail::note_of(trace->report, "started");
  });
  std::string text;
  for (const fit::TraceFile* const process : processes) {
    const ProcessResult& result = process->result;
    text += fact("ran", (processes.size() > 1 ? command_words(*process) : "") + ran_words(result));
    if (!result.visits.empty())
      text += fact("ran", "some later steps, the last near " + visits_words(result.visits));
    text += lines_fact("the highest and the lowest random draw at ", result.draws);
    text += lines_fact("the branches that a real run may take at ", result.taken_branches);
    text += skipped_facts(result);
    if (result.taken_as_alike) text += not_read_fact(*result.taken_as_alike);
    text += not_run_facts(result);
  }
  if (const auto& shares = trial.shares; shares && !shares->is_uneven && shares->is_partial()) {
    text += fact("not read", fmt::format("some ranks' data, as the others' is of one size. {}",
                                         unplayed_text(*shares)));
  }
  if (trial.result.serving) return text;
  if (request.steps != 0 && trial.result.is_stopped() && !trial.result.is_native) {
    const char* const second =
        request.steps == 1 ? "a step beside the optimizer's state, and " : "";
    text += fact("not run", fmt::format("{}any later evaluation, save or larger batch: leave out "
                                        "--steps to run those",
                                        second));
  } else if (trial.has_commands_left) {
    text += fact("not run", "the rest of the command, which kept starting programs");
  } else if (trial.result.stop == fit::Stop::kEnoughSteps) {
    text += fact("not run", "what the parent of that process does next");
  }
  return text;
}

}  // namespace opmem::cli
