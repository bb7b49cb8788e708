// How `--follow` knows that `opmem run` goes on while none of its processes has a trace open.
#pragma once

#include <filesystem>

namespace opmem::cli {

/// Locks a file until this process ends, however it does. The command does not inherit the lock.
void lock_until_exit(const std::filesystem::path& file);

bool is_locked(const std::filesystem::path& file);

}  // namespace opmem::cli
