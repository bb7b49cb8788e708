#include "cell_names.h"

#include <atomic>

namespace opmem::python {
namespace {

// Never changed or freed, so that a thread may read the list at any time, also after a fork.
struct NamedFile {
  std::string file;
  std::string name;
  const NamedFile* earlier;
};

// Its release publishes the entry.
constinit std::atomic<const NamedFile*> latest_named_file{nullptr};

}  // namespace

void name_file(std::string file, std::string name) {
  latest_named_file = new NamedFile{std::move(file), std::move(name), latest_named_file};
}

std::string shown_file(const std::string& file) {
  for (const NamedFile* each = latest_named_file; each != nullptr; each = each->earlier) {
    if (each->file == file) return each->name;
  }
  return file;
}

}  // namespace opmem::python
