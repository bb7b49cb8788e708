#include "render/text/retainer_text.h"

#include <fmt/core.h>
#include <opmem/detail/doubts.h>

#include "strings/strings.h"

namespace opmem::report {
namespace {

constexpr std::size_t kPathWidth = 200;

bool is_mostly_unused(const Retention& retention) {
  return retention.bytes > 0 && retention.used_bytes <= retention.bytes / 2 &&
         (retention.flags & adapter::kThroughGraph) == 0;
}

std::string share_in_use(const Retention& retention) {
  const double percent =
      100.0 * static_cast<double>(retention.used_bytes) / static_cast<double>(retention.bytes);
  if (percent < 0.1) return "under 0.1%";
  return fmt::format("{:.{}f}%", percent, percent < 10 ? 1 : 0);
}

std::pair<std::string, std::string> why_unknown(const State& state) {
  const auto& walk = state.analyses.retainers.last;
  if (walk.ticket != 0) return {"allocated since Python's objects were last walked", ""};
  if (state.process.options.with_retainers) return {"Python's objects have not been walked", ""};
  return {"retainers were not recorded", "use explain=True, or opmem run with its defaults"};
}

// The outermost reason, since its remedy frees all that lies behind it.
std::pair<std::string, std::string> why_and_remedy(const Retention& retention, const State& state) {
  const auto has = [&](adapter::PathFlag flag) { return (retention.flags & flag) != 0; };
  const std::string example = clip(retention.example, kPathWidth);
  if (retention.path == kUnknown) return why_unknown(state);
  if (retention.path == kNativePath) return {"no Python object reaches it", ""};
  if (has(adapter::kFromHiddenCycle)) {
    return {"a cycle through autograd's graph, which no collection frees: " + example,
            "break the cycle; in a Function, use ctx.save_for_backward()"};
  }
  if (has(adapter::kFromGarbage)) {
    return {"garbage that waits for a collection" +
                (example.empty() ? "" : ", in the cycle " + example),
            "break the cycle, or call gc.collect()"};
  }
  if (has(adapter::kThroughException)) {
    return {
        "a traceback keeps its frames' variables" + (example.empty() ? "" : ", such as " + example),
        (retention.traits & adapter::kBeingHandled) != 0
            ? "leave the except block before going on"
            : (retention.path.starts_with("sys.last_")
                   ? "clear the exception: traceback.clear_frames(sys.last_traceback)"
                   : "clear the exception: keep str(e), or call "
                     "traceback.clear_frames(e.__traceback__)")};
  }
  if (has(adapter::kThroughGraph)) {
    const std::string graph = retention.nodes <= 1
                                  ? "autograd's graph"
                                  : fmt::format("autograd's graph of {} nodes", retention.nodes);
    if ((retention.traits & adapter::kSavedForBackward) == 0)
      return {graph, "keep a .detach() or an .item()"};
    // Until a program has ended well, the graph may be that of the step under way.
    const bool is_over = state.process.stopped && state.analyses.failures.kept.empty() &&
                         state.process.note(detail::kFailureNote).empty();
    return {graph + ", saved for a backward that " + (is_over ? "never ran" : "has not run"),
            std::string(is_over ? "" : "if none will, ") +
                "keep a .detach(), or run under torch.no_grad()"};
  }
  if (is_mostly_unused(retention)) {
    const bool one = retention.blocks == 1;
    return {fmt::format("{} {} of {}", one ? "a view that uses" : "views that use",
                        share_in_use(retention), one ? "its block" : "their blocks"),
            (retention.traits & adapter::kToNumpy) != 0 ? "keep a .copy()" : "keep a .clone()"};
  }
  if (has(adapter::kFromNativeCode))
    return {"only native code, or an unfinished expression, refers to that object", ""};
  return {example.empty() ? "" : "through a closure's variable " + example, ""};
}

std::string some_paths(const std::vector<std::string>& paths, std::size_t most) {
  std::vector<std::string> shown;
  for (std::size_t i = 0; i < std::min(paths.size(), most); ++i) {
    shown.push_back(paths[i] == kNativePath ? "native code" : clip(paths[i], kPathWidth));
  }
  if (paths.size() > most) shown.push_back(fmt::format("and {} more", paths.size() - most));
  return join(shown, ", ");
}

}  // namespace

void put_in_words(Retention& retention, const State& state) {
  using namespace adapter;
  for (const auto& [name, flags] : {std::pair<const char*, int>{"graph", kThroughGraph},
                                    {"exception", kThroughException},
                                    {"garbage", kFromGarbage},
                                    {"native", kFromNativeCode | kFromHiddenCycle}}) {
    if ((retention.flags & flags) != 0) retention.reasons.insert(name);
  }
  if (is_mostly_unused(retention)) retention.reasons.insert("view");
  std::tie(retention.why, retention.remedy) = why_and_remedy(retention, state);
  // A copy of a slice frees nothing while another holder has the whole.
  if (retention.reasons == std::set<std::string>{"view"} &&
      retention.shared_bytes == retention.bytes) {
    retention.remedy.clear();
  }

  std::string& text = retention.text;
  text = fmt::format("{}: {} in {} block{}", clip(retention.path, kPathWidth),
                     format_bytes(retention.bytes), retention.blocks,
                     retention.blocks == 1 ? "" : "s");
  if (retention.line != kUnknown && retention.line != kPreexisting)
    text += ", from " + printable(base_name(retention.line));
  if (!retention.why.empty()) text += "\n  " + retention.why;
  if (!retention.remedy.empty()) text += ": " + retention.remedy;
  if (retention.shared_bytes > 0) {
    text += fmt::format("\n  {} is also held by {}",
                        retention.shared_bytes == retention.bytes
                            ? "all of it"
                            : format_bytes(retention.shared_bytes) + " of it",
                        some_paths(retention.others, 3));
  }
  if (!retention.aliases.empty()) text += "\n  also reached as " + some_paths(retention.aliases, 2);
  if (retention.presumed_bytes > 0) {
    text += fmt::format("\n  {} of it is presumed: the same code allocated it after the last walk",
                        format_bytes(retention.presumed_bytes));
  }
  text += '\n';
}

}  // namespace opmem::report
