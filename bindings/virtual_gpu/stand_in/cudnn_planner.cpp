// The real cuDNN chooses engines and sizes their workspaces. Since 9.8 it can do so from a
// description of a device, in place of a handle. Plans are never built, which would load kernels.
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <map>
#include <utility>

#include "exported.h"
#include "machine.h"
#include "results.h"

namespace opmem::virtual_gpu {
namespace {

using Descriptor = void*;

// From cudnn_graph.h, whose numbers do not change within version 9.
enum CudnnStatus { kCudnnSuccess = 0, kCudnnUnsupported = 3000 };
enum DescriptorType { kEngine = 2, kHeuristics = 4, kPlan = 5, kDeviceDescription = 38 };
enum ValueType { kHandleValue = 0, kInt64Value = 3, kDescriptorValue = 15, kCharValue = 24 };
enum CudnnAttribute {
  kHeuristicsDevice = 204,
  kConfigurationWorkspace = 303,
  kPlanConfiguration = 401,
  kPlanWorkspace = 402,
  kEngineDevice = 1307,
  kDeviceJson = 2702,
};

template <class... Arguments>
int real_cudnn(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcudnn.so.9", RTLD_LAZY);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) refuse("cuDNN before version 9: install a newer torch");
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

int set_attribute(Descriptor target, int name, int type, std::int64_t count, const void* values) {
  return real_cudnn("cudnnBackendSetAttribute", target, name, type, count, values);
}

Descriptor describe_card() {
  const Architecture& sm = card().architecture;
  std::array<char, 1024> json{};
  const int length =
      std::snprintf(json.data(), json.size(),
                    R"({"deviceName": "%s", "deviceVer": %d, "driverVer": %d, "totalGlobalMem": %zu,
      "multiProcessorCount": %d, "l2CacheSize": %d, "smClockRateKHz": %d, "memClockRateKHz": %d,
      "memoryBusWidth": %d, "maxThreadsPerSM": %d, "maxCtasPerSM": %d,
      "maxSharedMemoryPerBlockOptin": %d, "reservedSharedMemoryPerBlock": %d,
      "maxSharedMemoryPerBlock": 49152, "oversizedSharedMemoryPerBlock": 0, "warpSize": 32,
      "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "maxThreadsPerBlock": 1024,
      "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
      "supportCoopLaunch": 1, "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0})",
                    card().name, sm.major * 100 + sm.minor * 10, kDriverVersion, capacity(),
                    card().multiprocessors, card().l2_mib << 20, card().clock_mhz * 1000,
                    card().memory_clock_mhz * 1000, card().bus_bits, sm.threads, sm.blocks,
                    sm.shared_bytes - sm.reserved_shared_bytes, sm.reserved_shared_bytes);
  Descriptor device = nullptr;
  if (real_cudnn("cudnnBackendCreateDescriptor", kDeviceDescription, &device) != kCudnnSuccess ||
      set_attribute(device, kDeviceJson, kCharValue, length + 1, json.data()) != kCudnnSuccess ||
      real_cudnn("cudnnBackendFinalize", device) != kCudnnSuccess) {
    refuse(
        "this cuDNN, which does not plan without a card. That takes 9.8 or later: upgrade torch");
  }
  return device;
}

// The workspace of each plan: none until it has an engine that can run.
struct Plans : std::map<Descriptor, std::optional<std::int64_t>> {};

std::optional<std::int64_t>* workspace_of(Descriptor descriptor) {
  const std::lock_guard lock(tables_mutex());
  const auto found = lasting<Plans>().find(descriptor);
  return found != lasting<Plans>().end() ? &found->second : nullptr;
}

// With cudnn.benchmark, torch makes all of a convolution's plans and then times them in order. All
// take as long here, so the first to run is the one that it keeps.
constinit thread_local bool has_new_plan = false;

void note_chosen(std::int64_t workspace) {
  static constinit std::atomic<std::int64_t> largest{0};  // Orders nothing.
  for (std::int64_t known = largest; workspace > known;) {
    if (largest.compare_exchange_weak(known, workspace))
      return send_result("cudnn_workspace", workspace);
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
OPMEM_BEGIN_EXPORTS

// The real functions that take a handle read through it.
int cudnnCreate(void** handle) {
  static std::array<std::uint64_t, 8192> zeros{};
  return give(handle, zeros.data());
}
int cudnnGetStream(Handle /*cudnn*/, Handle* stream) { return give(stream, 0); }

int cudnnBackendCreateDescriptor(int type, Descriptor* out) {
  static Descriptor device = describe_card();
  if (const int status = real_cudnn("cudnnBackendCreateDescriptor", type, out)) return status;
  if (type == kEngine || type == kHeuristics) {
    const int name = type == kEngine ? kEngineDevice : kHeuristicsDevice;
    return set_attribute(*out, name, kDescriptorValue, 1, &device);
  }
  if (type == kPlan) {
    has_new_plan = true;
    const std::lock_guard lock(tables_mutex());
    lasting<Plans>()[*out] = std::nullopt;
  }
  return kCudnnSuccess;
}

int cudnnBackendDestroyDescriptor(Descriptor descriptor) {
  {
    const std::lock_guard lock(tables_mutex());
    lasting<Plans>().erase(descriptor);
  }
  return real_cudnn("cudnnBackendDestroyDescriptor", descriptor);
}

int cudnnBackendSetAttribute(Descriptor target, int name, int type, std::int64_t count,
                             const void* values) {
  if (type == kHandleValue) return kCudnnSuccess;
  auto* const workspace = name == kPlanConfiguration ? workspace_of(target) : nullptr;
  if (workspace != nullptr) {
    std::int64_t bytes = 0;
    std::int64_t found = 0;
    if (real_cudnn("cudnnBackendGetAttribute", *static_cast<const Descriptor*>(values),
                   kConfigurationWorkspace, kInt64Value, std::int64_t{1}, &found,
                   &bytes) == kCudnnSuccess) {
      *workspace = bytes;
    }
  }
  return set_attribute(target, name, type, count, values);
}

int cudnnBackendFinalize(Descriptor descriptor) {
  const auto* const workspace = workspace_of(descriptor);
  if (workspace == nullptr) return real_cudnn("cudnnBackendFinalize", descriptor);
  return workspace->has_value() ? kCudnnSuccess : kCudnnUnsupported;
}

int cudnnBackendGetAttribute(Descriptor source, int name, int type, std::int64_t wanted,
                             std::int64_t* found, void* values) {
  const auto* const workspace = name == kPlanWorkspace ? workspace_of(source) : nullptr;
  if (workspace == nullptr) {
    return real_cudnn("cudnnBackendGetAttribute", source, name, type, wanted, found, values);
  }
  give(found, 1);
  return give(static_cast<std::int64_t*>(values), workspace->value_or(0));
}

int cudnnBackendExecute(Handle /*cudnn*/, Descriptor plan) {
  const auto* const workspace = std::exchange(has_new_plan, false) ? workspace_of(plan) : nullptr;
  if (workspace != nullptr) note_chosen(workspace->value_or(0));
  launched(std::nullopt);
  return kCudnnSuccess;
}

OPMEM_END_EXPORTS
// NOLINTEND(readability-identifier-naming)

}  // namespace opmem::virtual_gpu
