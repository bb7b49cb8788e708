#pragma once

#include "import/torch_profiler/profiler_trace.h"
#include "import/trace_builder.h"

namespace opmem::imports {

/// Puts outer spans before those inside them, in order of time.
void sort_spans(std::vector<Span>& spans);

/// Follows one thread's Python stack and modules through time.
class PythonCalls {
 public:
  /// `functions` are sorted.
  PythonCalls(const std::vector<Span>& functions, const Texts& texts, ThreadWriter& out)
      : functions_(functions), texts_(texts), out_(out) {}

  /// Writes where the thread is at this time, which is no earlier than the last.
  void move_to(std::int64_t time);

 private:
  struct Call {
    const Span* span;
    std::uint32_t stack = 0;
    std::uint32_t module = 0;
    std::string module_path = {};
  };

  void end_before(std::int64_t time);
  void define(Call& call, const Call& caller);

  const std::vector<Span>& functions_;
  const Texts& texts_;
  ThreadWriter& out_;
  std::size_t next_ = 0;
  std::vector<Call> open_{Call{nullptr}};  // The first stands for being outside all calls.
  std::size_t defined_ = 1;  // How many open calls have ids. Most run no op, and need none.
};

}  // namespace opmem::imports
