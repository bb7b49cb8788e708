// Turns other tools' files into ordinary traces.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "trace/snapshot.h"

namespace opmem::imports {

/// Takes the share of the work that is done: 0 to 1.
using Progress = std::function<void(double)>;

/// The trace of a PyTorch memory snapshot or a torch.profiler trace, gzipped or not. Nothing if the
/// file's first bytes are neither's. Throws std::runtime_error.
std::optional<trace::Snapshot> import_file(const std::filesystem::path& path,
                                           const Progress& progress);

}  // namespace opmem::imports
