#include <c10_mem/memory_reporting_info.h>
#include <opmem/adapter.h>
#include <opmem/c_api.h>
#include <opmem/opmem.h>

// NOLINTBEGIN(readability-identifier-naming): these are the C API's names.
struct opmem_profiler : opmem::Profiler {
  using Profiler::Profiler;
};
struct opmem_report {
  opmem::Report report;
  std::string table;
};
struct opmem_scope : opmem::RecordFunction {};
struct opmem_tag : opmem::Tag {
  using Tag::Tag;
};
// NOLINTEND(readability-identifier-naming)

namespace {

using c10_mem::Device;

constinit thread_local std::array<char, 512> last_error = {};

template <class Result, class Action>
Result guarded(Result on_failure, Action action) noexcept {
  try {
    return action();
  } catch (const std::exception& error) {
    std::snprintf(last_error.data(), last_error.size(), "%s", error.what());
    return on_failure;
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) throw std::invalid_argument(std::string(name) + " is NULL");
  return *pointer;
}

const char* or_empty(const char* text) { return text != nullptr ? text : ""; }

Device device_of(int code) { return code == OPMEM_CPU ? c10_mem::kCPU : Device::cuda(code); }

bool is_device(int code) {
  if (code >= OPMEM_CPU && code < Device::kMaxCudaDevices) return true;
  opmem::adapter::warn("unsupported_device",
                       "a block was reported on a device that is out of range");
  return false;
}

}  // namespace

const char* opmem_last_error() { return last_error.data(); }

opmem_profiler* opmem_start(unsigned flags, const char* trace, uint64_t max_trace_bytes) {
  return guarded<opmem_profiler*>(nullptr, [&] {
    if (flags >= OPMEM_THIS_THREAD * 2) throw std::invalid_argument("a flag is unknown");
    return new opmem_profiler(
        {.record_shapes = (flags & OPMEM_RECORD_SHAPES) != 0,
         .with_stack = (flags & OPMEM_WITH_STACK) != 0,
         .ops = (flags & OPMEM_NO_OPS) == 0,
         .threads = (flags & OPMEM_THIS_THREAD) != 0 ? opmem::Threads::kThis : opmem::Threads::kAll,
         .trace = or_empty(trace),
         .max_trace_bytes = max_trace_bytes});
  });
}

opmem_report* opmem_stop(opmem_profiler* profiler) {
  const std::unique_ptr<opmem_profiler> owned(profiler);
  return guarded<opmem_report*>(nullptr, [&] {
    return new opmem_report{required(profiler, "profiler").stop(), {}};
  });
}

int opmem_report_total(const opmem_report* report, int device, int figure, int64_t* value) {
  return guarded(-1, [&] {
    const opmem::Totals totals = required(report, "report").report.totals(device_of(device));
    const std::array figures = {totals.allocated, totals.freed,       totals.net,
                                totals.peak,      totals.allocations, totals.frees};
    if (figure < 0 || figure > OPMEM_FREES) throw std::invalid_argument("the figure is unknown");
    required(value, "value") = figures[figure];
    return 0;
  });
}

const char* opmem_report_table(opmem_report* report, const char* sort_by, int row_limit) {
  return guarded<const char*>(nullptr, [&] {
    const opmem::Rows rows = required(report, "report").report.key_averages({true});
    report->table = rows.table({.sort_by = or_empty(sort_by), .row_limit = row_limit});
    return report->table.c_str();
  });
}

int opmem_report_export(const opmem_report* report, const char* path, const char* format) {
  return guarded(-1, [&] {
    required(report, "report").report.export_to(&required(path, "path"), {or_empty(format)});
    return 0;
  });
}

void opmem_report_destroy(opmem_report* report) { delete report; }

opmem_scope* opmem_scope_begin(const char* name, size_t inputs, const size_t* ranks,
                               const int64_t* extents) {
  if (!opmem::is_recording()) return nullptr;
  return guarded<opmem_scope*>(nullptr, [&] {
    opmem::InputShapes shapes;
    for (const size_t rank : std::span(ranks, ranks != nullptr ? inputs : 0)) {
      const std::span shape(extents, extents != nullptr ? rank : 0);
      shapes.add(shape);
      extents += shape.size();
    }
    auto* const scope = new opmem_scope;
    scope->begin({or_empty(name)}, shapes);
    return scope;
  });
}

void opmem_scope_end(opmem_scope* scope) { delete scope; }

opmem_tag* opmem_tag_begin(const char* name, const char* role) {
  return guarded<opmem_tag*>(nullptr, [&] {
    return new opmem_tag(or_empty(name),
                         {role != nullptr ? std::optional(opmem::parse_role(role)) : std::nullopt});
  });
}

void opmem_tag_end(opmem_tag* tag) { delete tag; }

void opmem_on_alloc(const void* address, size_t size, int device) {
  if (is_device(device)) c10_mem::report_alloc({address, size, device_of(device)});
}

void opmem_on_free(const void* address, size_t size, int device) {
  if (is_device(device)) c10_mem::report_free({address, size, device_of(device)});
}

void opmem_step() { opmem::step(); }
