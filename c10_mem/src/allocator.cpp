#include <c10_mem/allocator.h>
#include <c10_mem/detail/heap.h>
#include <c10_mem/memory_reporting_info.h>
#include <fmt/core.h>
#include <tsl/robin_map.h>

#include <bit>
#include <mutex>

namespace c10_mem {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

void check(const Request& request) {
  if (request.size > kMaxBlockSize) {
    throw std::invalid_argument(
        fmt::format("cannot allocate {} bytes: a size must be between 0 and 128 TiB",
                    static_cast<std::int64_t>(request.size)));
  }
  if (request.alignment > kMaxBlockSize || std::popcount(request.alignment) > 1) {
    throw std::invalid_argument(fmt::format(
        "cannot align to {} bytes: an alignment must be a power of two", request.alignment));
  }
}

}  // namespace

struct Allocator::RawBlocks {
  std::mutex mutex;
  // Addresses share their low bits, which a table with a prime size does not mind.
  tsl::robin_pg_map<void*, DataPtr> blocks;
};

Fence::~Fence() = default;

Allocator::Allocator(Device device) : device_(device), raw_blocks_(std::make_unique<RawBlocks>()) {}

Allocator::~Allocator() {
  // The subclass that could free them is gone, so blocks never given back are left alone.
  for (auto it = raw_blocks_->blocks.begin(); it != raw_blocks_->blocks.end(); ++it) {
    it.value().allocation_ = {};
  }
}

DataPtr Allocator::allocate(const Request& request) {
  check(request);
  if (request.size == 0) return {*this, {}};
  const detail::HeapPause pause(detail::Unreported::kAllocations);
  try {
    const Allocation allocation = take(*this, request);
    if (allocation.address == nullptr) {
      throw OutOfMemory(fmt::format("out of memory on {}: asked for {} bytes with {} in use",
                                    device_.str(), request.size, in_use_.load(kRelaxed)));
    }
    report_alloc({allocation.address, allocation.size, device_, request.size, allocation.pooled,
                  allocation.reused, allocation.nested});
    return {*this, allocation};
  } catch (const std::bad_alloc&) {
    report_out_of_memory({request.size, device_});
    throw;
  }
}

Allocation Allocator::take(Allocator& upstream, const Request& request) {
  Allocation allocation = upstream.do_allocate(request);
  if (allocation.address == nullptr) return {};
  allocation.request = request;
  if (allocation.size == 0) allocation.size = request.size;
  if (request.alignment != 0 &&
      (reinterpret_cast<std::uintptr_t>(allocation.address) & (request.alignment - 1)) != 0) {
    upstream.do_deallocate(allocation);
    throw std::invalid_argument(fmt::format("this {} allocator cannot align to {} bytes",
                                            upstream.device_.str(), request.alignment));
  }

  upstream.allocations_.fetch_add(1, kRelaxed);
  const auto in_use = upstream.in_use_.fetch_add(allocation.size, kRelaxed) + allocation.size;
  auto peak = upstream.peak_.load(kRelaxed);
  while (in_use > peak && !upstream.peak_.compare_exchange_weak(peak, in_use, kRelaxed)) {
  }
  return allocation;
}

void Allocator::give_back(Allocator& upstream, const Allocation& allocation) noexcept {
  upstream.frees_.fetch_add(1, kRelaxed);
  upstream.in_use_.fetch_sub(allocation.size, kRelaxed);
  upstream.do_deallocate(allocation);
}

void* Allocator::raw_allocate(const Request& request) {
  DataPtr block = allocate(request);
  void* const address = block.get();
  if (address != nullptr) {
    const std::lock_guard lock(raw_blocks_->mutex);
    raw_blocks_->blocks.emplace(address, std::move(block));
  }
  return address;
}

bool Allocator::raw_deallocate(void* address) noexcept {
  if (address == nullptr) return true;
  DataPtr block;  // Freed after the lock is released.
  {
    const std::lock_guard lock(raw_blocks_->mutex);
    if (const auto found = raw_blocks_->blocks.find(address); found != raw_blocks_->blocks.end()) {
      block = std::move(found.value());
      raw_blocks_->blocks.erase(found);
    }
  }
  if (!block) std::fprintf(stderr, "c10_mem: ignored a double or invalid free of %p\n", address);
  return static_cast<bool>(block);
}

Statistics Allocator::statistics() const noexcept {
  return {in_use_.load(kRelaxed), peak_.load(kRelaxed), allocations_.load(kRelaxed),
          frees_.load(kRelaxed)};
}

std::unique_ptr<Fence> Allocator::fence(Stream /*stream*/) { return nullptr; }

void DataPtr::reset() noexcept {
  if (!*this) return;
  const Allocation allocation = std::exchange(allocation_, {});
  report_free(
      {allocation.address, allocation.size, allocator_->device(), false, allocation.nested});
  Allocator::give_back(*allocator_, allocation);
}

Device DataPtr::device() const noexcept {
  return allocator_ != nullptr ? allocator_->device() : kCPU;
}

}  // namespace c10_mem
