// The table's rows, and the single calls behind them.
#pragma once

#include <c10_mem/device.h>
#include <opmem/api.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace opmem {

/// What a row and a call both have. Times are in microseconds and sizes in bytes. `usage` is net:
/// allocated less freed. `self` leaves out child scopes. `device` is the accelerator that the query
/// names, or else all of them together.
struct Figures {
  double cpu_time_total = 0;
  double self_cpu_time_total = 0;
  std::int64_t cpu_memory_usage = 0;
  std::int64_t self_cpu_memory_usage = 0;
  std::int64_t cpu_memory_allocated = 0;
  std::int64_t cpu_memory_freed = 0;
  std::int64_t cpu_memory_peak = 0;  ///< The highest net that one call reached.
  std::int64_t device_memory_usage = 0;
  std::int64_t self_device_memory_usage = 0;
  std::int64_t device_memory_allocated = 0;
  std::int64_t device_memory_freed = 0;
  std::int64_t device_memory_peak = 0;
};

using Shapes = std::vector<std::vector<std::int64_t>>;

/// The calls of one scope, summed.
struct Row : Figures {
  std::string key;
  std::int64_t count = 0;
  bool top_level = false;          ///< Some call of it was outside any scope.
  Shapes input_shapes;             ///< Empty unless grouped by them.
  std::vector<std::string> stack;  ///< Likewise; innermost first, as "path(line): function".
};

/// One call of a scope.
struct Event : Figures {
  std::uint64_t id = 0;
  std::uint64_t parent = 0;  ///< An id, or 0 at the top.
  std::string name;
  std::uint32_t thread = 0;  ///< The operating system's id.
  double start = 0;          ///< Microseconds since the profile began.
  double end = 0;
  Shapes input_shapes;
  /// The most bytes that were live, in all threads, as it began or allocated.
  std::int64_t cpu_memory_in_use = 0;
  std::int64_t device_memory_in_use = 0;
};

/// Something that makes a figure inexact.
struct Warning {
  std::string kind;  ///< Stable: the docs list them.
  std::string message;
};

struct GroupBy {
  bool group_by_input_shape = false;
  int group_by_stack_n = 0;  ///< How many of the innermost frames tell rows apart.
  std::optional<c10_mem::Device> device = {};  ///< Leaves out every other accelerator's bytes.
};

struct TableOptions {
  std::string sort_by = {};  ///< A numeric field of Row, largest first. Empty keeps the order.
  int row_limit = 100;       ///< Negative for all.
  int max_name_column_width = 55;
  int max_shapes_column_width = 80;
  int max_src_column_width = 75;
  std::string header = {};
  bool top_level_events_only = false;  ///< Only rows that were called outside any scope.
  std::string time_unit = {};          ///< "s", "ms" or "us". Empty fits each value.
  bool memory_only = false;            ///< Leave out the time columns.
};

/// What a table says beneath its rows.
struct TableFooter {
  struct Peak {
    c10_mem::Device device;
    std::int64_t bytes = 0;
    std::int64_t planned_bytes = 0;
  };
  std::vector<Peak> peaks;
  std::vector<Warning> warnings;
  std::string virtual_gpu = {};  ///< The card's name, if the run was on a virtual one.
};

/// Rows in order of first call. It may be sorted or filtered before it is printed.
struct OPMEM_API Rows : std::vector<Row> {
  /// Throws std::invalid_argument for an unknown sort key or time unit.
  std::string table(const TableOptions& options = {}) const;

  /// The row with this key; the first, if they are grouped further. Null if there is none.
  const Row* find(std::string_view key) const;

  TableFooter footer;
};

/// Calls in order of their start. `dropped` counts earlier ones that the trace no longer holds.
struct Events : std::vector<Event> {
  std::int64_t dropped = 0;
};

/// A size as reports print it: "20.00 MiB".
OPMEM_API std::string format_bytes(std::int64_t bytes);

}  // namespace opmem
