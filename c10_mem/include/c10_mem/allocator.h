#pragma once

#include <c10_mem/allocation.h>
#include <c10_mem/api.h>
#include <c10_mem/data_ptr.h>
#include <c10_mem/device.h>

#include <atomic>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>

namespace c10_mem {

/// Thrown when an allocator has no memory for a request.
class C10_MEM_API OutOfMemory : public std::bad_alloc {
 public:
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing)
  explicit OutOfMemory(const std::string& message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // A string that copies without throwing.
};

/// An allocator's own counts, in actual bytes. They are kept with or without a profiler.
struct Statistics {
  std::size_t in_use = 0;
  std::size_t peak = 0;
  std::size_t allocations = 0;
  std::size_t frees = 0;
};

/// A point in a stream's work.
class C10_MEM_API Fence {
 public:
  Fence() = default;
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  virtual ~Fence();

  /// Whether the work before it has finished.
  virtual bool passed() noexcept = 0;
  /// Blocks until it has.
  virtual void wait() noexcept = 0;
};

/// The interface of all allocators. A subclass obtains and releases memory; this class checks
/// requests, keeps the statistics and reports to the hook. It is thread-safe if the subclass is.
class C10_MEM_API Allocator {
 public:
  explicit Allocator(Device device);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  virtual ~Allocator();

  /// A size of 0 gives an empty DataPtr. Throws std::bad_alloc when there is no memory, and
  /// std::invalid_argument for a size or an alignment that cannot be right.
  DataPtr allocate(const Request& request);
  DataPtr allocate(std::size_t size) { return allocate(Request{.size = size}); }

  /// For callers that keep only the address. Slower: the blocks are kept in a locked table.
  void* raw_allocate(const Request& request);
  /// Returns false, and frees nothing, if `address` is not a live block of raw_allocate.
  bool raw_deallocate(void* address) noexcept;

  Device device() const noexcept { return device_; }
  Statistics statistics() const noexcept;

  /// Marks the work now queued on `stream`. Null means that there is nothing to wait for.
  virtual std::unique_ptr<Fence> fence(Stream stream);

 protected:
  /// Returns a null address, or throws std::bad_alloc, when there is no memory.
  virtual Allocation do_allocate(const Request& request) = 0;
  virtual void do_deallocate(const Allocation& allocation) noexcept = 0;

  /// How one allocator draws on another. The upstream counts the block in its statistics, but does
  /// not report it, so no byte is reported twice.
  static Allocation take(Allocator& upstream, const Request& request);
  static void give_back(Allocator& upstream, const Allocation& allocation) noexcept;

  /// What do_allocate returned for a live block; null if the block is another allocator's.
  const Allocation* allocation_of(const DataPtr& block) const noexcept {
    return block && block.allocator_ == this ? &block.allocation_ : nullptr;
  }

 private:
  friend class DataPtr;
  struct RawBlocks;

  Device device_;
  std::unique_ptr<RawBlocks> raw_blocks_;
  // Counters only: they order nothing.
  std::atomic<std::size_t> in_use_{0};
  std::atomic<std::size_t> peak_{0};
  std::atomic<std::size_t> allocations_{0};
  std::atomic<std::size_t> frees_{0};
};

}  // namespace c10_mem
