#include "import/import.h"

#include "import/snapshot/snapshot.h"
#include "import/torch_profiler/profiler_trace.h"

namespace opmem::imports {
namespace {

// Protocols 0 and 1 have no mark of their own. They begin with a dict, a list or a global's name.
bool is_pickle(std::string_view start) {
  for (const std::string_view first : {"\x80", "(dp", "(lp", "}q", "]q"}) {
    if (start.starts_with(first)) return true;
  }
  const std::size_t name_end = start.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.");
  return start.starts_with('c') && name_end != std::string_view::npos && start[name_end] == '\n';
}

bool is_json(std::string_view start) {
  // Byte-order marks, white space, and the other halves of UTF-16's units.
  using namespace std::string_view_literals;
  const std::size_t first = start.find_first_not_of("\xEF\xBB\xBF\xFF\xFE \t\r\n\0"sv);
  return first != std::string_view::npos && (start[first] == '{' || start[first] == '[');
}

}  // namespace

std::optional<trace::Snapshot> import_file(const std::filesystem::path& path,
                                           const Progress& progress) {
  constexpr double kReadingShare = 0.85;
  Input input(path, [&](double share) { progress(share * kReadingShare); });
  const Progress writing = [&](double share) { progress(1 - (1 - kReadingShare) * (1 - share)); };
  const std::string_view start = input.ahead();
  if (start.starts_with("PK\3\4")) {
    throw trace::FormatError("it is not an opmem trace, but a zip archive, as torch.save writes");
  }
  if (is_pickle(start)) return trace_of(read_snapshot(input), writing);
  if (is_json(start)) return trace_of(read_profiler_trace(input), writing);
  return std::nullopt;
}

}  // namespace opmem::imports
