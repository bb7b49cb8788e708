// Format 1, translated into format 2. This folder is frozen: it spells out the numbers of both
// formats, and uses no struct of today's reader, so nothing that changes elsewhere reaches it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace opmem::trace::version_1 {

/// Whole records of one stream, whose clock stood at `time` before them. Throws FormatError.
std::vector<std::uint64_t> translate_records(std::span<const std::uint64_t> words,
                                             std::int64_t time);

/// Its cursors stay those of the file's own chunks. Throws FormatError.
std::string translate_checkpoint(const std::string& bytes);

}  // namespace opmem::trace::version_1
