// The CSV of MXNet's GPU memory profiler: the live blocks, by tag.
#include <fmt/core.h>

#include "export/formats.h"
#include "report/views.h"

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

std::vector<c10_mem::Device> choose_devices(const replay::State& state,
                                            const ExportOptions& options) {
  if (options.device) return {*options.device};
  std::vector<c10_mem::Device> cuda = report::devices(state);
  cuda.erase(cuda.begin());
  const bool any_live = std::any_of(cuda.begin(), cuda.end(), [&](c10_mem::Device device) {
    return !report::state_of(state, device).blocks.empty();
  });
  return any_live ? cuda : std::vector{c10_mem::kCPU};
}

}  // namespace

void write_csv(const Job& job, Output& output) {
  const ReportData& data = job.first();
  std::vector<Line> lines;
  std::vector<Line> amendments;
  for (const c10_mem::Device device : choose_devices(data.state, job.options)) {
    const MemoryView view = report::live(data.state, device);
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

  output.write("\"Attribute Name\",\"Requested Size\",\"Device\",\"Actual Size\",\"Reuse?\"\n");
  for (const Line& line : lines) {
    output.write(fmt::format("{},\"{}\",\"{}\",\"{}\",\"{:d}\"\n", quoted(line.name),
                             line.requested, line.device, line.actual, line.reused));
  }
}

}  // namespace opmem::exports
