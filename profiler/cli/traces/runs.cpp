#include "cli/traces/runs.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <map>

#include "strings/strings.h"

namespace opmem::cli {

std::set<Rank> Run::ranks() const {
  std::set<Rank> all;
  for (const Outline* trace : traces) all.insert(trace->process.rank);
  if (all.size() > 1) all.erase(std::nullopt);
  return all;
}

std::string Run::label() const {
  if (started == 0) return fmt::format("run {}", number);
  return fmt::format("run {} ({:%F %T}, {})", number,
                     fmt::localtime(static_cast<std::time_t>(started / 1'000'000'000)),
                     report::clip(command, 120));
}

std::vector<Run> runs_of(const std::vector<Outline>& traces) {
  std::map<std::string, Run, std::greater<>> launches;  // Newest first: an id begins with its time.
  for (const Outline& trace : traces) {
    Run& launch = launches[trace.run_id];
    launch.traces.push_back(&trace);
    launch.command = trace.run_command;
    launch.started = std::strtoll(trace.run_id.c_str(), nullptr, 10);
  }

  std::vector<Run> runs;
  for (const auto& [id, launch] : launches) {
    const std::set<Rank> ranks = launch.ranks();
    const auto room = std::find_if(runs.begin(), runs.end(), [&](const Run& run) {
      const std::set<Rank> taken = run.ranks();
      return !ranks.contains(std::nullopt) && !taken.contains(std::nullopt) &&
             std::none_of(ranks.begin(), ranks.end(), [&](Rank r) { return taken.contains(r); });
    });
    if (room == runs.end()) {
      runs.push_back(launch);
    } else {
      room->traces.insert(room->traces.end(), launch.traces.begin(), launch.traces.end());
      std::sort(room->traces.begin(), room->traces.end());
    }
  }
  std::reverse(runs.begin(), runs.end());
  for (std::size_t i = 0; i < runs.size(); ++i) runs[i].number = i + 1;
  return runs;
}

}  // namespace opmem::cli
