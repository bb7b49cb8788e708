// The CSV of MXNet's GPU memory profiler: the live blocks, by tag.
#include <fmt/core.h>

#include <algorithm>

#include "query/details.h"
#include "render/exports/formats.h"

namespace opmem::exports {
namespace {

struct Line {
  std::string name;
  int device;
  std::int64_t requested;
  std::int64_t actual;
  bool reused;

  auto operator<=>(const Line&) const = default;  // NOLINT(modernize-use-nullptr)
};

// A spreadsheet runs a cell that starts like a formula, even a quoted one, unless a ' comes first.
std::string quoted(const std::string& name) {
  constexpr std::array<std::string_view, 10> kFormulaStarts = {"=",  "+",  "-",  "@",  "\t",
                                                               "\r", "＝", "＋", "－", "＠"};
  const std::string_view start =
      std::string_view(name).substr(std::min(name.find_first_not_of(" \n"), name.size()));
  const bool risky = std::any_of(kFormulaStarts.begin(), kFormulaStarts.end(),
                                 [&](std::string_view mark) { return start.starts_with(mark); });
  std::string cell = risky ? "\"'" : "\"";
  for (const char c : name) {
    cell += c == '"' ? "\"\"" : (c == '\0' ? "\\x00" : std::string(1, c));
  }
  return cell + '"';
}

std::vector<MemoryView> live_views(const Job& job) {
  std::vector<MemoryView> views;
  for (const c10_mem::Device device : job.devices_of_one_type())
    views.push_back(job.first().live(device));
  const bool any_live = std::any_of(views.begin(), views.end(),
                                    [](const MemoryView& view) { return !view.blocks.empty(); });
  if (!any_live && !job.options.device) views = {job.first().live()};
  return views;
}

}  // namespace

void write_csv(const Job& job, Output& output) {
  std::vector<Line> lines;
  std::vector<Line> amendments;
  for (const MemoryView& view : live_views(job)) {
    const c10_mem::Device device = view.device;
    for (const Block& block : view.blocks) {
      const std::string& tag = block.attribution->tag;
      lines.push_back({tag == report::kUnknown ? "<unk>:unknown" : tag, device.index(),
                       block.requested, block.size, block.reused});
    }
    if (const auto nvml = view.reconciliation.system; nvml && device.is_cuda()) {
      const std::int64_t rest = *nvml - view.bytes;
      amendments.push_back({"nvml_amend", device.index(), rest, rest, false});
    }
  }
  std::sort(lines.begin(), lines.end());
  lines.insert(lines.end(), amendments.begin(), amendments.end());
  if (const std::string machine = job.virtual_gpu(); !machine.empty())
    lines.push_back({"virtual_gpu:" + machine, 0, 0, 0, false});

  output.write("\"Attribute Name\",\"Requested Size\",\"Device\",\"Actual Size\",\"Reuse?\"\n");
  for (const Line& line : lines) {
    output.write(fmt::format("{},\"{}\",\"{}\",\"{}\",\"{:d}\"\n", quoted(line.name),
                             line.requested, line.device, line.actual, line.reused));
  }
}

}  // namespace opmem::exports
