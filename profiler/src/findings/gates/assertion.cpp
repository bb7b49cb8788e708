#include <opmem/detail/assertion.h>
#include <opmem/detail/devices.h>

#include <algorithm>
#include <map>

#include "query/details.h"

namespace opmem::detail {
namespace {

using c10_mem::Device;

// Only the devices that were used have an entry.
using TotalsByDevice = std::map<Device, Totals>;

Totals totals_of_row(const Row& row, Device device) {
  if (device.is_cpu()) {
    return {row.cpu_memory_allocated, row.cpu_memory_freed, row.cpu_memory_usage,
            row.cpu_memory_peak};
  }
  return {row.device_memory_allocated, row.device_memory_freed, row.device_memory_usage,
          row.device_memory_peak};
}

TotalsByDevice used_devices(const Report& report, const std::optional<std::string>& scope,
                            std::vector<Doubt>& doubts) {
  TotalsByDevice used;
  for (const Device device : report.devices()) {
    Totals totals = report.totals(device);
    if (scope && !has_rows_of(report, device)) {
      doubts.push_back({.kind = Doubt::Kind::kNoRowsOfDevice, .device = device});
      continue;
    }
    if (scope) {
      const Rows rows = report.key_averages({.device = device});
      const Row* const row = rows.find(*scope);
      if (row == nullptr) {
        doubts.push_back({Doubt::Kind::kScopeNeverRan});
        break;
      }
      totals = totals_of_row(*row, device);
    }
    if (totals.allocated != 0 || totals.freed != 0 || totals.peak != 0) used[device] = totals;
  }
  return used;
}

bool applies_to(const Assertion& assertion, Device device) {
  return assertion.device.value_or(device) == device &&
         std::count(assertion.exempt.begin(), assertion.exempt.end(), device) == 0;
}

std::vector<Device> devices_in(const TotalsByDevice& used) {
  std::vector<Device> devices;
  for (const auto& [device, totals] : used) devices.push_back(device);
  return devices;
}

void judge_own(const Assertion& assertion, TotalsByDevice used, Verdict& verdict) {
  const bool is_for_each = assertion.is_limit || assertion.expected == 0;
  std::erase_if(used, [&](const auto& entry) {
    // Older blocks alone, such as JAX's, give a device a peak and no other figure.
    const bool has_figure =
        assertion.figure == &Totals::peak || entry.second.allocated != 0 || entry.second.freed != 0;
    return !has_figure || !applies_to(assertion, entry.first);
  });
  if (used.size() > 1 && !is_for_each) {
    verdict.doubts.push_back({.kind = Doubt::Kind::kSeveralDevices, .used = devices_in(used)});
    return;
  }
  if (used.empty()) used[assertion.device.value_or(c10_mem::kCPU)] = {};
  for (const auto& [device, totals] : used) {
    const std::int64_t bytes = totals.*assertion.figure;
    if (assertion.is_limit ? bytes > assertion.expected : bytes != assertion.expected) {
      verdict.misses.push_back({device, bytes});
    }
  }
}

void judge_child(const Assertion& assertion, const Report& child, std::size_t index,
                 const TotalsByDevice& used, Verdict& verdict) {
  const std::int64_t pid = child.process().pid;
  const Claim claim{.device = assertion.device, .is_limit = assertion.is_limit, .of_child = true};
  for (const Doubt& doubt : doubts(child, claim)) verdict.doubts.emplace_back(doubt).child = pid;
  // A process that has ended holds nothing.
  if (assertion.figure == &Totals::net && !report::has_warning(child, "still_running")) return;
  for (const auto& [device, totals] : used) {
    const std::int64_t bytes = totals.*assertion.figure;
    if (!applies_to(assertion, device) || bytes == 0) continue;
    if (!assertion.is_limit && assertion.expected != 0) {
      verdict.doubts.push_back(
          {.kind = Doubt::Kind::kChildUsesDevice, .device = device, .child = pid});
    } else if (!assertion.is_limit || bytes > assertion.expected) {
      verdict.misses.push_back({device, bytes, index});
    }
  }
}

}  // namespace

Verdict judge(const Report& report, const Assertion& assertion, std::span<const Report> children) {
  Verdict verdict;
  TotalsByDevice used = used_devices(report, assertion.scope, verdict.doubts);
  if (verdict.doubts.empty()) judge_own(assertion, used, verdict);
  for (Doubt& doubt : doubts(report, {.device = assertion.device,
                                     .is_limit = assertion.is_limit,
                                     .of_scope = assertion.scope.has_value()})) {
    verdict.doubts.push_back(std::move(doubt));
  }
  for (std::size_t index = 0; index < children.size(); ++index) {
    TotalsByDevice theirs = used_devices(children[index], {}, verdict.doubts);
    judge_child(assertion, children[index], index, theirs, verdict);
    used.merge(theirs);
  }
  // As when the wrong card is named, or the code has fallen back to the CPU.
  if (assertion.device && assertion.expected != 0 && !used.empty() &&
      !used.contains(*assertion.device)) {
    verdict.doubts.push_back({.kind = Doubt::Kind::kDeviceUnused,
                              .device = *assertion.device,
                              .used = devices_in(used)});
  }
  return verdict;
}

}  // namespace opmem::detail
