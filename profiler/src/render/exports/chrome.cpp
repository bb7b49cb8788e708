// The trace-event JSON of Perfetto and chrome://tracing.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <opmem/detail/figure_names.h>

#include "query/timeline.h"
#include "render/exports/formats.h"
#include "render/exports/json_text.h"

namespace opmem::exports {
namespace {

double microseconds(std::int64_t ns) { return static_cast<double>(ns) / 1000; }

class ChromeWriter {
 public:
  ChromeWriter(const Process& process, Output& output)
      : output_(output), pid_(std::max<std::int64_t>(process.pid, 1)) {
    output_.write(fmt::format(
        R"({{"traceEvents":[{{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})",
        pid_, json_text(process.command)));
  }

  /// Viewers show it beside the process's name.
  void label(const std::string& text) {
    emit(fmt::format(R"("ph":"M","name":"process_labels","pid":{},"args":{{"labels":{}}})", pid_,
                     json_text(text)));
  }

  void call(const Event& event, bool overlaps) {
    std::string arguments = fmt::format(R"("input_shapes":"{}")", event.input_shapes);
    detail::for_each_figure([&](std::string_view name, auto member) {
      if (name.find("memory") != std::string_view::npos && event.*member != 0) {
        arguments += fmt::format(R"(,"{}":{})", name, event.*member);
      }
    });
    const std::string head = fmt::format(R"("cat":"scope","name":{},"pid":{},"tid":{})",
                                         json_text(event.name), pid_, event.thread);
    if (overlaps) {  // Slices on one thread must nest.
      emit(fmt::format(R"("ph":"b",{},"id":{},"ts":{:.3f},"args":{{{}}})", head, event.id,
                       event.start, arguments));
      emit(fmt::format(R"("ph":"e",{},"id":{},"ts":{:.3f})", head, event.id, event.end));
    } else {
      emit(fmt::format(R"("ph":"X",{},"ts":{:.3f},"dur":{:.3f},"args":{{{}}})", head, event.start,
                       event.cpu_time_total, arguments));
    }
  }

  void level(c10_mem::Device device, std::int64_t time, std::int64_t bytes) {
    emit(fmt::format(R"("ph":"C","name":"{}","pid":{},"ts":{:.3f},"args":{{"bytes":{}}})",
                     device.str(), pid_, microseconds(time), bytes));
  }

 private:
  void emit(const std::string& fields) { output_.write(",\n{" + fields + '}'); }

  Output& output_;
  std::int64_t pid_;
};

}  // namespace

void write_chrome(const Job& job, Output& output) {
  const Report& report = job.first();
  ChromeWriter writer(report.process(), output);
  const std::string machine = job.virtual_gpu();
  if (!machine.empty()) writer.label("virtual GPU " + machine);
  const report::Dropped dropped =
      report::play_timeline(report, {std::bind_front(&ChromeWriter::call, &writer),
                                     std::bind_front(&ChromeWriter::level, &writer)});

  Json about = {{"dropped_events", dropped.events},
                {"dropped_until_us", microseconds(dropped.until)},
                {"warnings", Json::array()}};
  if (!machine.empty()) about["virtual_gpu"] = machine;
  for (const Warning& warning : report.warnings()) about["warnings"].push_back(warning.message);
  output.write("\n],\"otherData\":" + json_text(about) + "}\n");
}

}  // namespace opmem::exports
