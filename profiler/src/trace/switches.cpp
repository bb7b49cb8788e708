#include <opmem/detail/switches.h>

#include <algorithm>

namespace opmem::detail {
namespace {

constexpr std::string_view kThisThread = "this_thread";

}  // namespace

std::string switch_names(const ProfilerOptions& options) {
  std::string names;
  const auto add = [&](std::string_view name) { names.append(names.empty() ? "" : " ") += name; };
  for (const Switch& each : kSwitches) {
    if (options.*each.member) add(each.name);
  }
  if (options.threads == Threads::kThis) add(kThisThread);
  return names;
}

ProfilerOptions parse_switches(std::string_view names) {
  ProfilerOptions options;
  for (const Switch& each : kSwitches) options.*each.member = false;
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
    for (const Switch& each : kSwitches) options.*each.member |= name == each.name;
    if (name == kThisThread) options.threads = Threads::kThis;
  }
  return options;
}

}  // namespace opmem::detail
