// Trace files as bytes, for the tests of their format.
#pragma once

#include <cstring>

#include "os/file.h"
#include "profiling.h"
#include "trace/file_writer.h"

/// A trace of format 1 from test/traces, unpacked to `path`.
inline void copy_old_trace(const std::string& name, const std::filesystem::path& path) {
  const auto file = opmem::os::File::open(std::filesystem::path(OPMEM_OLD_TRACES) / name);
  std::string bytes(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(bytes)));
  std::ofstream(path, std::ios::binary) << bytes;
}

/// Writes a trace whose one stream has these words, after this checkpoint if there is one.
inline void write_trace(const std::filesystem::path& path, const std::vector<std::uint64_t>& words,
                        const std::string& checkpoint = "") {
  opmem::trace::FileWriter writer(path, 8 * kMiB);
  if (!checkpoint.empty()) {
    writer.write_checkpoint(checkpoint);
    writer.write_checkpoint(checkpoint);
  }
  const opmem::trace::ChunkRef ref = writer.open_chunk(0, 0);
  std::copy(words.begin(), words.end(), ref.memory->words.begin());
  opmem::trace::Checksum checksum(*ref.memory);
  checksum.add(words.data(), words.size());
  ref.memory->publish(words.size(), checksum.value());
}
