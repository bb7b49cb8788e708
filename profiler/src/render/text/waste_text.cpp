#include "render/text/waste_text.h"

#include <fmt/format.h>

#include "render/text/view_text.h"
#include "render/text/waste/wording.h"

namespace opmem::report {
namespace {

std::pair<const char*, Wording> kind_and_wording(const Waste& waste, const Advice& advice) {
  using enum Waste::Pattern;
  switch (pattern_of(waste.form)) {
    case kUnread:
      return {"unread", unread_wording(waste)};
    case kTemporaries:
      return {"temporaries", temporaries_wording(waste)};
    case kDuplicate:
      return {"duplicate", duplicate_wording(waste, advice)};
    case kUnused:
      return {"unused", unused_wording(waste, advice)};
    case kProportion:
      return {"proportion", proportion_wording(waste)};
    case kPlacement:
      return {"placement", placement_wording(waste)};
    case kQueue:
      return {"queue", queue_wording(waste, advice)};
    case kAccumulation:
      break;
  }
  return {"accumulation", accumulation_wording(waste, advice)};
}

std::string percent_text(double share) {
  if (share < 0.001) return "under 0.1%";
  return fmt::format("{:.{}f}%", 100 * share, share < 0.1 ? 1 : 0);
}

std::string filled(const char* wording, const Waste& waste, const Advice& advice) {
  constexpr std::size_t kLongestName = 240;
  const std::string line = short_line(waste.line);
  const std::string other = waste.other_line.empty() ? line : short_line(waste.other_line);
  const std::string name = clip(waste.name, kLongestName);
  const std::string holder = clip(waste.holder, kLongestName);
  const std::string tensor = waste.dtype.empty()
                                 ? format_bytes(waste.size)
                                 : fmt::format("{}[{}]", waste.dtype, fmt::join(waste.shape, ","));
  return printable(fmt::format(
      fmt::runtime(wording),
      fmt::arg("line",
               waste.library_line.empty() ? line : line + ", in " + short_line(waste.library_line)),
      fmt::arg("other", other), fmt::arg("op", short_op(waste.op)),
      fmt::arg("module", waste.module),
      fmt::arg("model", waste.module.substr(0, waste.module.find('.'))),
      fmt::arg("dtype", waste.dtype), fmt::arg("size", format_bytes(waste.size)),
      fmt::arg("tensor", tensor), fmt::arg("bytes", format_bytes(waste.bytes)),
      fmt::arg("count", waste.count), fmt::arg("name", name),
      fmt::arg("share", percent_text(waste.share)),
      fmt::arg("times", waste.share > 0 ? std::llround(1 / waste.share) : 0),
      fmt::arg("device", advice.device.str()),
      fmt::arg("held", name.empty() ? "" : ", held by " + name),
      fmt::arg("kept", holder.empty() ? "" : " They are kept by " + holder + '.'),
      fmt::arg("reduced",
               waste.other_line.empty() ? "" : ", and " + other + " only reduces that")));
}

}  // namespace

FixWords waste_words(const Waste& waste, const Advice& advice) {
  auto [kind, wording] = kind_and_wording(waste, advice);
  if ((waste.name + waste.holder).find(".<cache>") != std::string::npos &&
      waste.form != Waste::Form::kEntryPerShape) {
    wording.remedy =
        "That function's lru_cache keeps its arguments and results: remove the cache, or call its "
        "cache_clear().";
  }
  std::string remedy = filled(wording.remedy, waste, advice);
  if (wording.loops_over_chunks && waste.is_saved_for_backward)
    remedy += " Backward keeps every chunk, unless each runs under torch.utils.checkpoint.";
  std::string change = filled(wording.change, waste, advice);
  constexpr std::string_view kNoLine =
      " ([unknown])";  // Of blocks that are older than the profile.
  if (change.ends_with(kNoLine)) change.resize(change.size() - kNoLine.size());
  return {kind, waste.line, std::move(change), filled(wording.cause, waste, advice) + ' ' + remedy,
          wording.cost};
}

}  // namespace opmem::report
