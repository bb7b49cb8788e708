#include "render/exports/output.h"

#include <fmt/core.h>
#include <opmem/detail/sandbox_messages.h>
#include <opmem/error.h>

#include <cerrno>
#include <random>
#include <utility>

#include "strings/strings.h"

namespace opmem::exports {

namespace fs = std::filesystem;

Output::Output(fs::path path, bool gzip) : path_(std::move(path)) {
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  if (fs::is_directory(status)) fail(EISDIR);
  if (!fs::is_other(status)) {
    target_ = fs::exists(status) ? fs::canonical(path_, error) : path_;
    temporary_ = target_.parent_path() / fmt::format(".opmem-{:08x}.tmp", std::random_device()());
  }
  // zlib's modes: T does not compress, e closes on exec, x refuses a file that exists.
  const std::string mode = std::string(gzip ? "we" : "weT") + (temporary_.empty() ? "" : "x");
  file_ = gzopen((temporary_.empty() ? path_ : temporary_).c_str(), mode.c_str());
  if (file_ == nullptr) fail(errno);
  gzbuffer(file_, 1U << 16);
  if (fs::is_regular_file(status)) fs::permissions(temporary_, status.permissions(), error);
}

Output::~Output() {
  if (file_ != nullptr) gzclose(file_);
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove(temporary_, ignored);
}

void Output::write(std::string_view bytes) {
  if (gzfwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail(errno);
}

void Output::commit() {
  if (gzclose(std::exchange(file_, nullptr)) != Z_OK) fail(errno);
  if (temporary_.empty()) return;
  detail::sandbox_messages::keep(target_.native());
  std::error_code error;
  fs::rename(temporary_, target_, error);
  if (error) fail(error.value());
}

void Output::fail(int error) const {
  throw Error(fmt::format("cannot write {}: {}", report::printable(path_.native()),
                          std::generic_category().message(error)));
}

}  // namespace opmem::exports
