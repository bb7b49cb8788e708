#include "import/torch_profiler/profiler_trace.h"

#include <opmem/detail/switches.h>

#include <algorithm>

#include "import/torch_profiler/profiler_blocks.h"
#include "import/torch_profiler/python_calls.h"

namespace opmem::imports {
namespace {

// One thing to write. A file lists events by kind, and a trace needs them in order of time.
struct Turn {
  enum class What : std::uint8_t { kBegin, kEnd, kMemory };

  std::int64_t time;
  std::uint32_t index;  // Into its thread's scopes, or its memory events.
  std::uint16_t thread;
  What what;
};

// A scope ends with the one around it at the latest. Older files have whole microseconds, so a
// memory event at the very time of a scope's beginning or end is taken to be inside it.
void add_turns(TracedThread& thread, std::uint16_t number, std::vector<Turn>& turns) {
  sort_spans(thread.scopes);
  sort_spans(thread.functions);
  std::stable_sort(thread.memory.begin(), thread.memory.end(),
                   [](const MemoryEvent& a, const MemoryEvent& b) { return a.time < b.time; });
  std::vector<Turn> ends;
  const auto end_while = [&](auto is_over) {
    for (; !ends.empty() && is_over(ends.back().time); ends.pop_back())
      turns.push_back(ends.back());
  };
  std::uint32_t next = 0;
  const auto begin_until = [&](std::int64_t time) {
    for (; next < thread.scopes.size() && thread.scopes[next].start <= time; ++next) {
      const Span& span = thread.scopes[next];
      end_while([&](std::int64_t end) { return end <= span.start && end < span.end; });
      if (ends.size() == TraceBuilder::kMaxDepth) continue;
      turns.push_back({span.start, next, number, Turn::What::kBegin});
      const std::int64_t end = ends.empty() ? span.end : std::min(span.end, ends.back().time);
      ends.push_back({end, next, number, Turn::What::kEnd});
    }
  };
  for (std::uint32_t index = 0; index < thread.memory.size(); ++index) {
    const std::int64_t time = thread.memory[index].time;
    begin_until(time);
    end_while([&](std::int64_t end) { return end < time; });
    turns.push_back({time, index, number, Turn::What::kMemory});
  }
  begin_until(INT64_MAX);
  end_while([](std::int64_t /*end*/) { return true; });
}

class ProfilerWriter {
 public:
  explicit ProfilerWriter(ProfilerTrace& traced) : traced_(traced) {
    for (TracedThread& thread : traced_.threads) {
      ThreadWriter& out = builder_.add_thread();
      out.name_thread(static_cast<std::uint32_t>(thread.id));
      add_turns(thread, static_cast<std::uint16_t>(lanes_.size()), turns_);
      lanes_.push_back({thread, out, PythonCalls(thread.functions, traced_.texts, out)});
      has_stacks_ |= !thread.functions.empty();
    }
    std::stable_sort(turns_.begin(), turns_.end(),
                     [](const Turn& a, const Turn& b) { return a.time < b.time; });
  }

  trace::Snapshot write(const Progress& progress) {
    constexpr std::size_t kTurnsPerReport = 65'536;
    ThreadWriter& first = lanes_.empty() ? builder_.add_thread() : lanes_.front().out;
    ProfilerBlocks blocks;
    for (const Turn& turn : turns_) {
      if (turn.what == Turn::What::kMemory)
        blocks.survey(lanes_[turn.thread].traced.memory[turn.index]);
    }
    blocks.write_older(first);
    for (std::size_t i = 0; i < turns_.size(); ++i) {
      take(turns_[i]);
      if (i % kTurnsPerReport == 0)
        progress(static_cast<double>(i) / static_cast<double>(turns_.size()));
    }
    blocks.warn(first);
    write_notes(first);
    std::vector<std::string> lacks = {"roles, tensors' shapes and what holds each block",
                                      "RSS, and the CPU's older blocks that stay live"};
    lacks.emplace_back(has_stacks_ ? "exact lines (each is its function's first)"
                                   : "lines and modules, which need with_stack=True");
    if (!has_steps_) lacks.emplace_back("steps");
    return builder_.finish("a torch.profiler trace", lacks);
  }

 private:
  struct Lane {
    TracedThread& traced;
    ThreadWriter& out;
    PythonCalls python;
    std::vector<std::uint32_t> serials = {};
    int open_optimizers = 0;  // A wrapper may step another optimizer inside its own step.
  };

  void take(const Turn& turn) {
    constexpr std::int64_t kMostTime = std::int64_t{1} << 60;
    Lane& lane = lanes_[turn.thread];
    lane.out.time = std::clamp<std::int64_t>(turn.time - turns_.front().time, 0, kMostTime);
    if (turn.what != Turn::What::kEnd) lane.python.move_to(turn.time);
    if (turn.what == Turn::What::kMemory) {
      return ProfilerBlocks::write(lane.traced.memory[turn.index], lane.out);
    }
    const Span& span = lane.traced.scopes[turn.index];
    Scope scope = scope_named(traced_.texts[span.name], span.is_users);
    if (span.node >= 0 && span.node_maker != 0) scope.kind = ScopeKind::kBackward;
    const int steps = scope.kind == ScopeKind::kOptimizer ? 1 : 0;
    if (turn.what == Turn::What::kBegin) {
      const auto shapes = traced_.texts.numbers<std::int64_t>(span.shapes);
      lane.serials.push_back(lane.out.begin(lane.out.site(scope, shapes)));
      lane.open_optimizers += steps;
      if (span.node >= 0 && has_stacks_) link(span, lane);
      return;
    }
    lane.out.end(lane.serials.back());
    lane.serials.pop_back();
    lane.open_optimizers -= steps;
    if (lane.open_optimizers == 0) has_steps_ |= lane.out.end_step(scope);
  }

  // Backward's blocks get the line of their forward op. Each thread numbers its own nodes, and the
  // file does not say which thread has which of PyTorch's numbers. So only the first is followed.
  void link(const Span& span, Lane& lane) {
    if (span.node_maker == 0) {
      if (forward_lane_ == nullptr) forward_lane_ = &lane;
      if (forward_lane_ == &lane) lane.out.write<trace::Kind::kForward>(span.node);
      return;
    }
    if (node_maker_ == 0) node_maker_ = span.node_maker;
    if (node_maker_ == span.node_maker) lane.out.write<trace::Kind::kBackward>(span.node);
  }

  void write_notes(ThreadWriter& out) const {
    out.note("options", detail::switch_names(
                            {.record_shapes = traced_.has_shapes, .with_stack = has_stacks_}));
    out.note("pid", std::to_string(traced_.process));
    if (!traced_.host.empty()) out.note("host", traced_.host);
    if (traced_.rank) out.note("rank", std::to_string(*traced_.rank));
    if (traced_.has_unknown_device) {
      out.warn("unsupported_device",
               "the trace has memory on a kind of device that opmem does not know: it is left out");
    }
  }

  ProfilerTrace& traced_;
  TraceBuilder builder_;
  std::deque<Lane> lanes_;
  std::vector<Turn> turns_;
  const Lane* forward_lane_ = nullptr;
  std::int32_t node_maker_ = 0;
  bool has_stacks_ = false;
  bool has_steps_ = false;
};

}  // namespace

trace::Snapshot trace_of(ProfilerTrace traced, const Progress& progress) {
  return ProfilerWriter(traced).write(progress);
}

}  // namespace opmem::imports
