#pragma once

namespace opmem::imports {

/// The key of the note that says by how many bytes a peak may be above what its file can show.
inline constexpr const char* kPeakDoubtNote = "peak_doubt";

}  // namespace opmem::imports
