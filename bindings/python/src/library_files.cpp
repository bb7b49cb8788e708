#include "library_files.h"

#include <opmem/detail/library_code.h>

namespace opmem::python {
namespace {

std::vector<std::string>& library_folders() {
  // Never destroyed: threads outlive main().
  static auto* const folders = new std::vector<std::string>;
  return *folders;
}

}  // namespace

void set_library_folders(std::vector<std::string> folders) {
  if (library_folders().empty()) library_folders() = std::move(folders);
}

bool is_library_file(std::string_view file) {
  return detail::is_library_file(file, library_folders());
}

}  // namespace opmem::python
