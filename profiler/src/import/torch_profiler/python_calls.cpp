#include "import/torch_profiler/python_calls.h"

#include <algorithm>
#include <charconv>

namespace opmem::imports {

void sort_spans(std::vector<Span>& spans) {
  std::stable_sort(spans.begin(), spans.end(), [](const Span& a, const Span& b) {
    return std::pair(a.start, b.end) < std::pair(b.start, a.end);
  });
}

void PythonCalls::end_before(std::int64_t time) {
  while (open_.size() > 1 && open_.back().span->end < time) open_.pop_back();
  defined_ = std::min(defined_, open_.size());
}

void PythonCalls::move_to(std::int64_t time) {
  for (; next_ < functions_.size() && functions_[next_].start <= time; ++next_) {
    const Span& span = functions_[next_];
    if (span.end < time) continue;
    end_before(std::max(time, span.start + 1));
    if (open_.size() < TraceBuilder::kMaxDepth) open_.push_back({&span});
  }
  end_before(time);
  for (; defined_ < open_.size(); ++defined_) define(open_[defined_], open_[defined_ - 1]);
  out_.move_to(open_.back().stack, open_.back().module);
}

// A name is "train.py(12): main", or "nn.Module: Linear_0".
void PythonCalls::define(Call& call, const Call& caller) {
  constexpr std::string_view kModule = "nn.Module: ";
  const std::string_view name = texts_[call.span->name].substr(0, trace::Definition::kMaxText);
  call = {call.span, caller.stack, caller.module, caller.module_path};
  if (name.starts_with(kModule)) {
    if (call.module_path.size() > trace::Definition::kMaxText) return;
    call.module_path.append(call.module_path.empty() ? "" : ".")
        .append(name.substr(kModule.size()));
    call.module = out_.text(call.module_path);
    return;
  }
  const std::size_t close = name.rfind("): ");
  const std::size_t open = name.rfind('(', close);
  if (close == std::string_view::npos || open == std::string_view::npos) return;
  std::uint32_t line = 0;
  std::from_chars(name.data() + open + 1, name.data() + close, line);
  call.stack = out_.stack(caller.stack, name.substr(0, open), name.substr(close + 3), line);
}

}  // namespace opmem::imports
