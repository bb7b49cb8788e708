#include <opmem/detail/library_code.h>

#include <algorithm>
#include <array>

namespace opmem::detail {
namespace {

bool is_generated(std::string_view file) {
  // Code with no file is the user's if it was typed at a prompt or into a notebook.
  constexpr auto kTyped = std::to_array<std::string_view>(
      {"<string>", "<stdin", "<console>", "<python-input", "<ipython-", "<command-"});
  const bool is_typed = std::any_of(kTyped.begin(), kTyped.end(),
                                    [&](std::string_view name) { return file.starts_with(name); });
  return (file.starts_with('<') && !is_typed) ||
         file.find("/torchinductor_") != std::string_view::npos;
}

}  // namespace

bool is_library_file(std::string_view file, std::span<const std::string> prefixes) {
  return is_generated(file) || !path_in_package(file).empty() ||
         file.find("/lib/python3.") != std::string_view::npos ||
         std::any_of(prefixes.begin(), prefixes.end(),
                     [&](const std::string& prefix) { return file.starts_with(prefix); });
}

std::string_view path_in_package(std::string_view file) {
  for (const std::string_view folder : {"site-packages/", "dist-packages/"}) {
    const std::size_t at = file.rfind(folder);
    if (at != std::string_view::npos && (at == 0 || file[at - 1] == '/'))
      return file.substr(at + folder.size());
  }
  return {};
}

}  // namespace opmem::detail
