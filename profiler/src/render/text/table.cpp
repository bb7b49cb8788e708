// Rows as text, with PyTorch's columns.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <opmem/detail/figure_names.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <stdexcept>

#include "render/text/summary.h"

namespace opmem {
namespace {

using report::clip;
using report::Grid;
using Measure = std::function<double(const Row&)>;

double average_time(const Row& row) {
  return row.count == 0 ? 0 : row.cpu_time_total / static_cast<double>(row.count);
}

Measure sort_key(const std::string& name) {
  std::map<std::string, Measure> keys;
  detail::for_each_figure([&](const char* figure, auto member) {
    keys[figure] = [member](const Row& row) { return static_cast<double>(row.*member); };
  });
  keys["count"] = [](const Row& row) { return static_cast<double>(row.count); };
  keys["cpu_time"] = average_time;

  std::string key = name;
  for (const std::string_view older : {"cuda", "xpu", "privateuse1"}) {
    if (const auto at = key.find(older); at != std::string::npos) {
      key.replace(at, older.size(), "device");
    }
  }
  // Kernels are not timed. Scripts written for PyTorch still run, with their rows left in order.
  if (key == "device_time" || key == "device_time_total" || key == "self_device_time_total") {
    return [](const Row&) { return 0.0; };
  }
  if (const auto found = keys.find(key); found != keys.end()) return found->second;

  std::vector<std::string> known;
  known.reserve(keys.size());
  for (const auto& entry : keys) known.push_back(entry.first);
  throw std::invalid_argument(fmt::format("unknown sort key '{}': use one of {}",
                                          report::printable(name), fmt::join(known, ", ")));
}

std::string format_time(double microseconds, std::string_view unit) {
  if (unit.empty()) unit = microseconds >= 1e6 ? "s" : (microseconds >= 1e3 ? "ms" : "us");
  if (unit == "s") return fmt::format("{:.3f}s", microseconds / 1e6);
  if (unit == "ms") return fmt::format("{:.3f}ms", microseconds / 1e3);
  if (unit == "us") return fmt::format("{:.3f}us", microseconds);
  throw std::invalid_argument(
      fmt::format("unknown time unit '{}': use s, ms or us", report::printable(unit)));
}

// torch.profiler writes "MB" for a MiB, and scripts compare the two tables.
std::string torch_size(std::int64_t bytes) {
  std::string size = format_bytes(bytes);
  std::erase(size, 'i');
  return size;
}

std::size_t width(int option) { return option < 0 ? SIZE_MAX : static_cast<std::size_t>(option); }

// As in PyTorch, the columns are named for the accelerators' type, if they all have one.
std::string accelerator_title(const TableFooter& footer) {
  std::set<std::string> types;
  for (const TableFooter::Peak& peak : footer.peaks) {
    if (!peak.device.is_cpu()) types.emplace(peak.device.type());
  }
  if (types.size() > 1) return "Device";
  std::string title = types.empty() ? "cuda" : *types.begin();
  for (char& c : title) c = c >= 'a' ? static_cast<char>(c - 'a' + 'A') : c;
  return title;
}

struct Column {
  std::string title;
  std::function<std::string(const Row&)> cell;
  Grid::Align align = Grid::Align::kRight;
};

std::vector<Column> columns_for(const Rows& rows, const TableOptions& options, double all_time) {
  const auto any = [&](auto test) { return std::any_of(rows.begin(), rows.end(), test); };
  const auto bytes = [](std::int64_t Figures::*member) {
    return [member](const Row& row) { return torch_size(row.*member); };
  };
  const auto time = [&](const Measure& measure) {
    return [=](const Row& row) { return format_time(measure(row), options.time_unit); };
  };
  const auto share = [=](double Figures::*member) {
    return [=](const Row& row) {
      return fmt::format("{:.2f}%", all_time == 0 ? 0 : row.*member * 100 / all_time);
    };
  };

  std::vector<Column> columns = {
      {"Name", [&](const Row& row) { return clip(row.key, width(options.max_name_column_width)); },
       Grid::Align::kLeft},
      {"Self CPU %", share(&Row::self_cpu_time_total)},
      {"Self CPU", time(&Row::self_cpu_time_total)},
      {"CPU total %", share(&Row::cpu_time_total)},
      {"CPU total", time(&Row::cpu_time_total)},
      {"CPU time avg", time(average_time)},
      {"CPU Mem", bytes(&Row::cpu_memory_usage)},
      {"Self CPU Mem", bytes(&Row::self_cpu_memory_usage)},
      {"CPU Peak", bytes(&Row::cpu_memory_peak)},
  };
  constexpr int kTimeColumns = 5;
  if (options.memory_only) columns.erase(columns.begin() + 1, columns.begin() + 1 + kTimeColumns);
  if (any([](const Row& row) {
        return row.device_memory_allocated != 0 || row.device_memory_freed != 0;
      })) {
    const std::string type = accelerator_title(rows.footer);
    columns.push_back({type + " Mem", bytes(&Row::device_memory_usage)});
    columns.push_back({"Self " + type + " Mem", bytes(&Row::self_device_memory_usage)});
    columns.push_back({type + " Peak", bytes(&Row::device_memory_peak)});
  }
  columns.push_back({"# of Calls", [](const Row& row) { return std::to_string(row.count); }});
  if (any([](const Row& row) { return !row.input_shapes.empty(); })) {
    columns.push_back({"Input Shapes",
                       [&](const Row& row) {
                         return clip(fmt::format("{}", row.input_shapes),
                                     width(options.max_shapes_column_width));
                       },
                       Grid::Align::kLeft});
  }
  return columns;
}

std::vector<const Row*> select(const Rows& rows, const TableOptions& options) {
  std::vector<const Row*> shown;
  for (const Row& row : rows) {
    if (row.top_level || !options.top_level_events_only) shown.push_back(&row);
  }
  if (!options.sort_by.empty()) {
    const Measure key = sort_key(options.sort_by);
    std::stable_sort(shown.begin(), shown.end(),
                     [&](const Row* a, const Row* b) { return key(*a) > key(*b); });
  }
  shown.resize(std::min(shown.size(), width(options.row_limit)));
  return shown;
}

// A long path loses its start, since its end says more.
std::string source_cell(std::string_view frame, std::size_t limit) {
  std::string cell = report::printable(frame);
  while (report::display_width(cell) > limit) {
    const std::size_t slash = cell.find('/', 4);
    if (slash == std::string::npos) return clip(cell, limit);
    cell.replace(0, slash, "...");
  }
  return cell;
}

}  // namespace

std::string Rows::table(const TableOptions& options) const {
  double all_time = 0;
  for (const Row& row : *this) all_time += row.self_cpu_time_total;
  std::vector<Column> columns = columns_for(*this, options, all_time);
  const auto source = [&](const Row& row, std::size_t depth) {
    return depth < row.stack.size()
               ? source_cell(row.stack[depth], width(options.max_src_column_width))
               : "";
  };
  if (std::any_of(begin(), end(), [](const Row& row) { return !row.stack.empty(); })) {
    columns.push_back(
        {"Source Location", [&](const Row& row) { return source(row, 0); }, Grid::Align::kLeft});
  }
  const auto line = [&](auto cell) {
    std::vector<decltype(cell(columns[0]))> cells;
    cells.reserve(columns.size());
    for (const Column& column : columns) cells.push_back(cell(column));
    return cells;
  };

  Grid grid(line([](const Column& column) { return column.align; }));
  grid.add_rule();
  grid.add(line([](const Column& column) { return column.title; }));
  grid.add_rule();
  for (const Row* row : select(*this, options)) {
    grid.add(line([&](const Column& column) { return column.cell(*row); }));
    for (std::size_t depth = 1; depth < row->stack.size(); ++depth) {
      std::vector<std::string> cells(columns.size());
      cells.back() = source(*row, depth);
      grid.add(std::move(cells));
    }
  }
  grid.add_rule();

  std::string text = options.header.empty() ? "" : report::printable(options.header) + '\n';
  text += grid.str();
  text += fmt::format("Self CPU time total: {}\n", format_time(all_time, options.time_unit));
  if (!footer.virtual_gpu.empty())
    text += fmt::format("Note: {}\n", report::virtual_gpu_remark(footer.virtual_gpu));
  for (const Warning& warning : footer.warnings) {
    text += fmt::format("Warning: {}\n", report::printable(warning.message));
  }
  for (const auto& [device, bytes, planned] : footer.peaks) {
    text += fmt::format(
        "Peak {} memory: {}{}\n", device.str(), torch_size(bytes),
        planned == 0 ? "" : fmt::format(" ({} planned, not observed)", torch_size(planned)));
  }
  return text;
}

}  // namespace opmem
