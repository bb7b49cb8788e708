#include "library_files.h"

#include <algorithm>

namespace opmem::python {
namespace {

std::vector<std::string>& library_folders() {
  static auto* const folders =
      new std::vector<std::string>;  // Never destroyed: threads outlive main().
  return *folders;
}

bool is_generated(std::string_view file) {
  // Code with no file is the user's when it was typed at a prompt or into a notebook.
  const bool typed = file == "<string>" || file.starts_with("<stdin") ||
                     file.starts_with("<ipython-") || file.starts_with("<python-input");
  return (file.starts_with('<') && !typed) ||
         file.find("/torchinductor_") != std::string_view::npos;
}

}  // namespace

void set_library_folders(std::vector<std::string> folders) {
  library_folders() = std::move(folders);
}

bool is_library_file(std::string_view file) {
  return is_generated(file) || file.find("/site-packages/") != std::string_view::npos ||
         file.find("/dist-packages/") != std::string_view::npos ||
         std::any_of(library_folders().begin(), library_folders().end(),
                     [&](const std::string& folder) { return file.starts_with(folder); });
}

}  // namespace opmem::python
