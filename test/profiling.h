// What the profiler's tests share.
#pragma once

#include <c10_mem/cpu_allocator.h>
#include <c10_mem/memory_reporting_info.h>
#include <opmem/opmem.h>
#include <unistd.h>

#include <bit>
#include <fstream>
#include <iterator>

#include "catch.h"
// After Catch2.
#include <opmem/testing.h>

inline c10_mem::DataPtr allocate(std::size_t size) {
  return c10_mem::cpu_allocator().allocate(size);
}

inline const void* address(std::uintptr_t number) { return std::bit_cast<const void*>(number); }

inline opmem::Row row(const opmem::Report& report, std::string_view key) {
  const opmem::Rows rows = report.key_averages();
  INFO(rows.table());
  REQUIRE(rows.find(key) != nullptr);
  return *rows.find(key);
}

using Texts = std::vector<std::string>;

inline Texts warning_kinds(const opmem::Report& report) {
  Texts kinds;
  for (const opmem::Warning& warning : report.warnings()) kinds.push_back(warning.kind);
  return kinds;
}

inline std::string read_file(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

/// A new folder, removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "opmem-test-XXXXXX";
    REQUIRE(mkdtemp(pattern.data()) != nullptr);
    path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};
