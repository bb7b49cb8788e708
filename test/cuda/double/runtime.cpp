// A double of the CUDA runtime, and of the few driver calls that opmem makes. Device memory is only
// addresses, the same on each device. Streams run host functions on threads.
#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "cuda_double.h"

using cuda_double::kDeviceBytes;
using cuda_double::kDevices;
using Work = std::shared_future<void>;

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names.
struct CUstream_st {
  int device = 0;
  Work last;
};
struct CUevent_st : CUstream_st {};

namespace {

std::mutex mutex;
std::array<std::map<std::uintptr_t, std::size_t>, kDevices> blocks;
thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

// A device's context is the address of its count of uses.
using Context = std::atomic<int>;
std::array<Context, kDevices> contexts;
thread_local Context* current_context = nullptr;

void use_context_of(int device) {
  current_device = device;
  ++*(current_context = &contexts.at(device));
}

cudaError_t result(cudaError_t status) {
  if (cuda_double::faults().no_driver) status = cudaErrorInsufficientDriver;
  if (status != cudaSuccess) last_error = status;
  return status;
}

Work last_work(const CUstream_st* stream) {
  const std::lock_guard lock(mutex);
  return stream != nullptr ? stream->last : Work();
}

cudaError_t wait_for(const Work& work) {
  if (work.valid()) work.wait();
  return result(cudaSuccess);
}

}  // namespace

cuda_double::Faults& cuda_double::faults() {
  static Faults current;
  return current;
}

std::size_t cuda_double::allocated_bytes(int device) {
  const std::lock_guard lock(mutex);
  std::size_t bytes = 0;
  for (const auto& block : blocks.at(device)) bytes += block.second;
  return bytes;
}

int cuda_double::context_uses(int device) { return contexts.at(device); }

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInsufficientDriver ? "the driver is too old or missing" : "a CUDA error";
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return result(cudaSuccess);
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return result(cudaErrorInvalidDevice);
  use_context_of(device);
  return result(cudaSuccess);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = kDeviceBytes;
  *free = kDeviceBytes - cuda_double::allocated_bytes(current_device);
  return result(cudaSuccess);
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  constexpr std::uintptr_t kAlignment = 512;
  if (size > kDeviceBytes - cuda_double::allocated_bytes(current_device)) {
    return result(cudaErrorMemoryAllocation);
  }
  const std::lock_guard lock(mutex);
  std::uintptr_t start = 0x7000'0000'0000;
  for (const auto& [taken, length] : blocks[current_device]) {
    if (start + size <= taken) break;
    start = (taken + length + kAlignment - 1) / kAlignment * kAlignment;
  }
  blocks[current_device][start] = size;
  *devPtr = std::bit_cast<void*>(start);
  return result(cudaSuccess);
}

cudaError_t cudaFree(void* devPtr) {
  const std::lock_guard lock(mutex);
  const bool known = blocks[current_device].erase(std::bit_cast<std::uintptr_t>(devPtr)) != 0;
  return result(known ? cudaSuccess : cudaErrorInvalidValue);
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned /*flags*/) {
  if (result(cudaSuccess) != cudaSuccess) return last_error;
  return result(posix_memalign(pHost, 4096, size) == 0 ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t cudaFreeHost(void* ptr) {
  std::free(ptr);
  return result(cudaSuccess);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned /*flags*/) {
  *pStream = new CUstream_st{current_device, {}};
  return result(cudaSuccess);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return result(cudaSuccess);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return wait_for(last_work(stream)); }

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void* userData) {
  std::promise<void> done;
  const std::lock_guard lock(mutex);
  Work before = std::exchange(stream->last, done.get_future().share());
  std::thread([=, before = std::move(before), done = std::move(done)]() mutable {
    if (before.valid()) before.wait();
    fn(userData);
    done.set_value();
  }).detach();
  return result(cudaSuccess);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st{{current_device, {}}};
  return result(cudaSuccess);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return result(cudaSuccess);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (stream != nullptr && stream->device != event->device)
    return result(cudaErrorInvalidResourceHandle);
  event->last = last_work(stream);
  return result(cudaSuccess);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const bool waiting = event->last.valid() &&
                       event->last.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  return result(waiting ? cudaErrorNotReady : cudaSuccess);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait_for(event->last); }

extern "C" int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal < kDevices ? 0 : cudaErrorInvalidDevice;
}

extern "C" int cuCtxGetCurrent(void** context) {
  *context = current_context;
  return 0;
}

extern "C" int cuDevicePrimaryCtxRetain(void** context, int device) {
  *context = &contexts.at(device);
  return 0;
}

// These two serve only a thread with no context.
extern "C" int cuCtxPushCurrent_v2(void* context) {
  use_context_of(static_cast<int>(static_cast<Context*>(context) - contexts.data()));
  return 0;
}

extern "C" int cuCtxPopCurrent_v2(void** context) {
  *context = std::exchange(current_context, nullptr);
  current_device = 0;
  return 0;
}

// The bus has the devices in the reverse of CUDA's order, as NVML may.
extern "C" int cuDeviceGetPCIBusId(char* id, int size, int device) {
  std::snprintf(id, size, "0000:%02d:00.0", kDevices - device);
  return 0;
}
// NOLINTEND(readability-identifier-naming)
