// NVML, for the count of cards and the memory in use. A card's handle is its position, plus one.
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "exported.h"
#include "memory.h"

namespace opmem::virtual_gpu {
namespace {

enum NvmlStatus : int { kNvmlSuccess = 0, kNvmlInvalid = 2, kNvmlUnsupported = 3, kNvmlShort = 7 };

struct NvmlProcess {
  unsigned pid;
  std::uint64_t bytes;
};

int position_in(Handle card) { return static_cast<int>(card) - 1; }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
OPMEM_BEGIN_EXPORTS

const char* nvmlErrorString() { return "opmem's virtual GPU does not have this part of NVML"; }
int nvmlSystemGetCudaDriverVersion_v2(int* version) { return give(version, kDriverVersion); }
int nvmlDeviceGetCount_v2(int* count) { return give(count, machine().count); }

int nvmlDeviceGetHandleByIndex_v2(unsigned position, Handle* card) {
  if (position >= static_cast<unsigned>(machine().count)) return kNvmlInvalid;
  return give(card, position + 1);
}
int nvmlDeviceGetHandleByPciBusId_v2(const char* id, Handle* card) {
  unsigned bus = 0;
  if (std::sscanf(id, "%*x:%x", &bus) != 1) return kNvmlInvalid;
  return nvmlDeviceGetHandleByIndex_v2(bus - 1, card);
}
int nvmlDeviceGetName(Handle /*card*/, char* name, unsigned size) {
  std::snprintf(name, size, "%s", card().name);
  return kNvmlSuccess;
}
int nvmlDeviceGetUUID(Handle card, char* text, unsigned size) {
  std::snprintf(text, size, "GPU-00000000-0000-0000-0000-%012x", static_cast<unsigned>(card));
  return kNvmlSuccess;
}

int nvmlDeviceGetMemoryInfo(Handle card, std::array<std::uint64_t, 3>* total_free_used) {
  const std::size_t free = free_bytes(position_in(card));
  return give(total_free_used, {capacity(), free, capacity() - free});
}

// Every version of a process's entry starts alike, and there is only one entry.
int nvmlDeviceGetComputeRunningProcesses(Handle card, unsigned* count, NvmlProcess* processes) {
  const bool has_room = *count != 0 && processes != nullptr;
  *count = 1;
  if (!has_room) return kNvmlShort;
  return give(processes, {static_cast<unsigned>(getpid()), used_bytes(position_in(card))});
}
int nvmlDeviceGetComputeRunningProcesses_v2(Handle card, unsigned* count, NvmlProcess* processes) {
  return nvmlDeviceGetComputeRunningProcesses(card, count, processes);
}
int nvmlDeviceGetComputeRunningProcesses_v3(Handle card, unsigned* count, NvmlProcess* processes) {
  return nvmlDeviceGetComputeRunningProcesses(card, count, processes);
}

int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNvmlUnsupported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNvmlUnsupported; }
// torch warns if this fails, and starts from an answer that says there is no fabric.
int nvmlDeviceGetGpuFabricInfoV() { return kNvmlSuccess; }

OPMEM_END_EXPORTS
// NOLINTEND(readability-identifier-naming)

}  // namespace opmem::virtual_gpu
