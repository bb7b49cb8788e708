#include "values_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "strings/strings.h"

namespace opmem::cli {
namespace {

// Any machine with a card has this much.
constexpr std::int64_t kLeastNotableHostBytes = std::int64_t{8} << 30;

std::string cards_text(const std::vector<fit::CardPeaks>& cards) {
  std::vector<std::string> parts;
  parts.reserve(cards.size());
  for (const fit::CardPeaks& card : cards) {
    parts.push_back(fmt::format("{} {} allocated, {} reserved", card.device.str(),
                                format_bytes(card.allocated), format_bytes(card.reserved)));
  }
  return report::join(parts, "; ");
}

std::string stage_text(const fit::Stage& stage, const fit::Trial& trial) {
  return fmt::format("rank {}: {}{} allocated, {} reserved{}", stage.rank,
                     trial.has_figures() ? "" : "at least ", format_bytes(stage.allocated),
                     format_bytes(stage.reserved),
                     stage.rank == trial.result.rank ? ", which decides" : "");
}

std::string shares_text(const fit::Shares& shares, const fit::Trial& trial) {
  if (shares.is_same) return "has the same data, as far as a few that were played show";
  std::string why = "may get its own data at " + report::printable(shares.line);
  if (trial.has_run_out() || shares.played == 1) return why;
  const auto needs_as_much = [&](const fit::Stage& each) {
    return each.allocated == trial.allocated;
  };
  return fmt::format("{}, so {} of {} were played. {}", why, shares.played, shares.ranks,
                     std::ranges::all_of(trial.stages, needs_as_much)
                         ? "They need the same"
                         : fmt::format("Rank {} needs the most", trial.result.rank));
}

std::string host_text(const fit::HostNeed& host) {
  std::string text = format_bytes(host.rank_bytes) + " of tensors at their peak";
  if (host.ranks > 1) {
    text += fmt::format(" on rank 0, and up to {} for a host's {} ranks", format_bytes(host.most),
                        host.ranks);
  }
  return text + (host.limit ? fmt::format(". The host has {}", format_bytes(*host.limit))
                            : ". Give --host-memory to have that judged");
}

std::string managed_text(const fit::Trial& trial) {
  return format_bytes(trial.result.managed) + " of managed memory, not counted as reserved. " +
         (trial.paged_out == 0
              ? "The card has room for all of it"
              : fmt::format("At the peak, {} of it moves to the host, which is slow",
                            format_bytes(trial.paged_out)));
}

std::string offload_text(const fit::ProcessResult& result) {
  std::vector<std::string> parts;
  if (result.offloaded_to_cpu != 0)
    parts.push_back(format_bytes(result.offloaded_to_cpu) + " of weights on the CPU");
  if (result.offloaded_to_disk != 0)
    parts.push_back(format_bytes(result.offloaded_to_disk) + " of weights on disk");
  return parts.empty()
             ? ""
             : fmt::format("device_map left {}, which is slow", report::join(parts, " and "));
}

}  // namespace

std::string range_sentence(const fit::Answer& answer) {
  if (!answer.range) return "";
  return fmt::format(" Depending on the guess, its tensors need {} to {}{}.",
                     format_bytes(answer.range->low), format_bytes(answer.range->high),
                     answer.shown().has_figures() ? "" : " or more");
}

std::string value_cause_text(const fit::Cause& cause) {
  const std::string line = report::printable(cause.detail);
  if (cause.kind == fit::Cause::Kind::kGuessDecides)
    return "a value that was not computed decides, at " + line;
  if (cause.kind == fit::Cause::Kind::kGuessFailed)
    return line + " has a size that was not computed, and the run with another guess for it failed";
  return fmt::format(
      "rank 0 holds {} on the host after its first step, which is too much if all {} ranks do",
      format_bytes(cause.bytes), cause.number);
}

std::string host_need_text(const fit::HostNeed& host) {
  const bool is_of_all = host.least > host.rank_bytes;
  return fmt::format("{} need {} of the host's {}",
                     is_of_all ? fmt::format("the tensors of {} ranks", host.ranks) : "its tensors",
                     format_bytes(host.least), format_bytes(host.limit.value_or(0)));
}

std::vector<std::pair<const char*, std::string>> value_facts(const fit::Answer& answer) {
  const fit::Trial& shown = answer.shown();
  std::vector<std::pair<const char*, std::string>> facts;
  if (shown.result.reads_results) {
    facts.emplace_back("values",
                       "no kernel ran, so the results that the program read back are made up. The "
                       "verdict holds if they decide no size");
  }
  if (shown.outside != 0) {
    facts.emplace_back("outside", format_bytes(shown.outside) +
                                      " of what is reserved, taken without torch's allocator");
  }
  if (shown.shares) {
    facts.emplace_back("each rank", shares_text(*shown.shares, shown));
  } else {
    for (const fit::Stage& stage : shown.stages) {
      facts.emplace_back(&stage == &shown.stages.front() ? "each stage" : "",
                         stage_text(stage, shown));
    }
  }
  if (shown.cards.size() > 1 && shown.stages.empty())
    facts.emplace_back("each card", cards_text(shown.cards));
  if (shown.result.managed != 0) facts.emplace_back("managed", managed_text(shown));
  facts.emplace_back("offloaded", offload_text(shown.result));
  if (answer.host.limit || answer.host.most >= kLeastNotableHostBytes)
    facts.emplace_back("host", host_text(answer.host));
  return facts;
}

}  // namespace opmem::cli
