#pragma once

#include <zlib.h>

#include <filesystem>
#include <string_view>

namespace opmem::exports {

/// A file that appears whole or not at all: it is written beside its place, then renamed.
/// Methods throw Error.
class Output {
 public:
  Output(std::filesystem::path path, bool gzip);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  void write(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void fail(int error) const;

  std::filesystem::path path_;
  std::filesystem::path target_;     // Where links lead.
  std::filesystem::path temporary_;  // Empty when writing straight to a pipe or a terminal.
  gzFile file_ = nullptr;
};

}  // namespace opmem::exports
