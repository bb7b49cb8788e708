#pragma once

#include <c10_mem/allocator.h>

#include <limits>

namespace c10_mem {

struct CachingOptions {
  /// The most that it may take from its upstream.
  std::size_t limit = std::numeric_limits<std::size_t>::max();
};

/// Keeps what it takes from another allocator, in segments, and cuts blocks from them. Thread-safe.
///
/// Sizes round up to 512 bytes. A freed block merges with free neighbours, and serves later
/// requests on the stream that it was allocated for. Before it reports that memory has run out, it
/// releases its cache and tries again. It never touches the memory, so that may be a device's.
class C10_MEM_API CachingAllocator final : public Allocator {
 public:
  static constexpr std::size_t kRounding = 512;

  /// `upstream` must outlive this allocator, and this allocator its blocks.
  explicit CachingAllocator(Allocator& upstream, const CachingOptions& options = {});
  /// Stacks on another cache; it is no copy.
  explicit CachingAllocator(CachingAllocator& upstream) : CachingAllocator(upstream, {}) {}
  ~CachingAllocator() override;

  /// Says that `stream` uses the block too. Once freed, it is not reused until the work queued
  /// there by then is done. Throws std::invalid_argument if the block is not a live one of ours.
  void record_stream(const DataPtr& block, Stream stream);

  /// Waits for freed blocks that streams still use, and releases every segment that is wholly free.
  void empty_cache();

  /// The bytes in its segments.
  std::size_t reserved() const;

  std::unique_ptr<Fence> fence(Stream stream) override;

 private:
  class Pool;

  Allocation do_allocate(const Request& request) override;
  void do_deallocate(const Allocation& allocation) noexcept override;

  std::unique_ptr<Pool> pool_;
};

}  // namespace c10_mem
