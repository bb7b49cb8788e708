// The trace-event JSON of Perfetto and chrome://tracing.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <opmem/figure_names.h>

#include "export/formats.h"
#include "export/json_text.h"
#include "report/attribution.h"
#include "report/timeline.h"
#include "report/views.h"
#include "report/warnings.h"

namespace opmem::exports {
namespace {

using replay::State;

double microseconds(std::int64_t ns) { return static_cast<double>(ns) / 1000; }

class ChromeWriter final : public replay::Observer {
 public:
  ChromeWriter(const State& final_state, Output& output)
      : final_(final_state),
        output_(output),
        pid_(std::max<std::int64_t>(report::process(final_state).pid, 1)) {
    output_.write(fmt::format(
        R"({{"traceEvents":[{{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})",
        pid_, json_text(report::process(final_state).command)));
  }

  void on_call(const State& state, const replay::Call& call) override {
    const Event event = report::event_of(state, call);
    std::string arguments = fmt::format(R"("input_shapes":"{}")", event.input_shapes);
    detail::for_each_figure([&](std::string_view name, auto member) {
      if (name.find("memory") != std::string_view::npos && event.*member != 0) {
        arguments += fmt::format(R"(,"{}":{})", name, event.*member);
      }
    });
    const std::string head = fmt::format(R"("cat":"scope","name":{},"pid":{},"tid":{})",
                                         json_text(event.name), pid_, event.thread);
    if (call.overlaps) {  // Slices on one thread must nest.
      emit(fmt::format(R"("ph":"b",{},"id":{},"ts":{:.3f},"args":{{{}}})", head, event.id,
                       event.start, arguments));
      emit(fmt::format(R"("ph":"e",{},"id":{},"ts":{:.3f})", head, event.id, event.end));
    } else {
      emit(fmt::format(R"("ph":"X",{},"ts":{:.3f},"dur":{:.3f},"args":{{{}}})", head, event.start,
                       event.cpu_time_total, arguments));
    }
  }

  void on_block(const State& state, c10_mem::Device device, const replay::PlacedBlock& /*block*/,
                bool /*allocated*/, std::int64_t /*time*/) override {
    const replay::DeviceState& now = report::state_of(state, device);
    counter(device, now.curve.time, now.ledger.live);
  }

  /// Where the events are gone, the coarse curve still has the highs.
  void write_curves_before(const State& start) {
    for (const c10_mem::Device device : report::devices(final_)) {
      const replay::DeviceState& then = report::state_of(start, device);
      counter(device, 0, 0);
      for (const replay::Curve::Span& span : then.curve.spans) {
        counter(device, span.high.time, span.high.bytes);
      }
      if (!then.curve.spans.empty()) counter(device, then.curve.time, then.ledger.live);
    }
  }

 private:
  void counter(c10_mem::Device device, std::int64_t time, std::int64_t live) {
    emit(fmt::format(R"("ph":"C","name":"{}","pid":{},"ts":{:.3f},"args":{{"bytes":{}}})",
                     device.str(), pid_, microseconds(time),
                     live + report::state_of(final_, device).found));
  }

  void emit(const std::string& fields) { output_.write(",\n{" + fields + '}'); }

  const State& final_;
  Output& output_;
  std::int64_t pid_;
};

}  // namespace

void write_chrome(const Job& job, Output& output) {
  const ReportData& data = job.first();
  report::Timeline timeline(data);
  ChromeWriter writer(data.state, output);
  writer.write_curves_before(timeline.start());
  timeline.play(writer);

  Json about = {{"dropped_events", timeline.dropped().events},
                {"dropped_until_us", microseconds(timeline.dropped().until)},
                {"warnings", Json::array()}};
  for (const Warning& warning : report::warnings(data))
    about["warnings"].push_back(warning.message);
  output.write("\n],\"otherData\":" + json_text(about) + "}\n");
}

}  // namespace opmem::exports
