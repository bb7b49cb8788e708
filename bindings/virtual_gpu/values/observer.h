// How the stand-in tells of what it cannot do, and lets another library supply values. Private.
#pragma once

#include <cstddef>

namespace opmem::virtual_gpu {

enum class Doubt : int {
  kGuess,           ///< A value was made up, or a size took its upper bound.
  kMissingBytes,    ///< A real card would hold memory that this one does not.
  kOtherWorkspace,  ///< A real card may take a larger workspace, but only if it has the room.
  kPointToPoint,    ///< A message to or from one rank, which need not hold what this one does.
};

/// Called on the thread that uses the card, with no lock of the stand-in's held.
struct Observer {
  /// A real card would now write to its memory.
  void (*launched)();
  /// The card's bytes have been copied to `host`, where they may be replaced.
  void (*read_back)(void* host, std::size_t bytes);
};

/// Longer copies move no data, so that the card's pages stay untouched.
inline constexpr std::size_t kMaxCopiedBytes = std::size_t{64} << 10;

}  // namespace opmem::virtual_gpu

#pragma GCC visibility push(default)
extern "C" {
void opmem_virtual_gpu_observe(const opmem::virtual_gpu::Observer* observer);
void opmem_virtual_gpu_on_doubt(void (*listener)(opmem::virtual_gpu::Doubt, const char* what));
/// `what` follows the name of a line: "reads a value that was not computed".
void opmem_virtual_gpu_doubt(opmem::virtual_gpu::Doubt doubt, const char* what);
/// Zeroes private memory, and gives its whole pages back to the system.
void opmem_virtual_gpu_blank(void* address, std::size_t bytes);
/// Until it is called with null, c10::GetCPUAllocator() gives this thread `allocator`.
void opmem_virtual_gpu_lend_allocator(void* allocator);
}
#pragma GCC visibility pop
