#include <c10_mem/caching_allocator.h>
#include <c10_mem/memory_reporting_info.h>

#include <algorithm>
#include <bit>
#include <list>
#include <map>
#include <mutex>

#include "free_ranges.h"

namespace c10_mem {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr std::size_t kSmallRequest = kMiB;
constexpr std::size_t kSegmentMultiple = 2 * kMiB;

constexpr std::size_t round_up(std::size_t size, std::size_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

}  // namespace

class CachingAllocator::Pool {
 public:
  Pool(Allocator& upstream, const CachingOptions& options)
      : upstream_(upstream), options_(options) {}

  Allocator& upstream() const { return upstream_; }

  Allocation allocate(const Request& request) {
    const std::size_t size = round_up(request.size, kRounding);
    const Bin bin{std::bit_cast<std::uintptr_t>(request.stream), size <= kSmallRequest};
    const auto cached = [&] {
      return ranges_.find(bin, size, std::max<std::size_t>(request.alignment, 1));
    };

    const std::lock_guard lock(mutex_);
    reclaim(false);
    Range* range = cached();
    bool reused = range != nullptr;
    if (range == nullptr) range = grow(bin, round_up(size, kSegmentMultiple), request);
    if (range == nullptr) {
      reclaim(true);
      range = cached();
      reused = range != nullptr;
    }
    if (range == nullptr) {
      release_free_segments();
      range = grow(bin, round_up(size, kSegmentMultiple), request);
      if (range == nullptr && size % kSegmentMultiple != 0) range = grow(bin, size, request);
      if (range == nullptr) return {};
    }
    // A remainder that no request of this bin could use goes with the block.
    ranges_.take(*range, size, bin.small ? kRounding : kSmallRequest + kRounding);
    in_use_ += range->size;
    report();
    return {std::bit_cast<void*>(range->address), range->size, range, true, reused};
  }

  void deallocate(Range& range) noexcept {
    const std::lock_guard lock(mutex_);
    in_use_ -= range.size;
    range.other_streams.empty() ? ranges_.put_back(range) : hold_for_streams(range);
    report();
  }

  void record_stream(Range& range, Stream stream) {
    // A device's block is safe on its own stream, which runs in order. The host is on no stream.
    const bool own = std::bit_cast<std::uintptr_t>(stream) == range.bin.stream;
    if (own && !upstream_.device().is_cpu()) return;
    const std::lock_guard lock(mutex_);
    std::vector<Stream>& streams = range.other_streams;
    if (std::find(streams.begin(), streams.end(), stream) == streams.end())
      streams.push_back(stream);
  }

  void empty_cache() {
    const std::lock_guard lock(mutex_);
    reclaim(true);
    release_free_segments();
  }

  std::size_t reserved() const {
    const std::lock_guard lock(mutex_);
    return reserved_;
  }

 private:
  struct Segment {
    Allocation allocation;
    Range* first = nullptr;
  };
  struct Held {
    Range* range = nullptr;
    std::vector<std::unique_ptr<Fence>> fences;
  };

  Range* grow(Bin bin, std::size_t size, const Request& request) {
    if (size > options_.limit - std::min(reserved_, options_.limit)) return nullptr;
    Allocation allocation;
    try {
      allocation = take(upstream_, {size, request.alignment, request.stream});
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
    if (allocation.address == nullptr) return nullptr;
    if (allocation.size > options_.limit - reserved_) {  // The upstream rounded it up.
      give_back(upstream_, allocation);
      return nullptr;
    }
    try {
      Segment& segment = segments_.emplace_back(Segment{allocation});
      segment.first =
          &ranges_.add_segment(bin, std::bit_cast<std::uintptr_t>(allocation.address), size);
      account(allocation, +1);
      return segment.first;
    } catch (const std::bad_alloc&) {
      if (!segments_.empty() && segments_.back().first == nullptr) segments_.pop_back();
      give_back(upstream_, allocation);
      throw;
    }
  }

  void release_free_segments() {
    segments_.remove_if([&](const Segment& segment) {
      if (!segment.first->is_free() || segment.first->next != nullptr) return false;
      ranges_.remove_segment(*segment.first);
      account(segment.allocation, -1);
      give_back(upstream_, segment.allocation);
      return true;
    });
  }

  void account(const Allocation& segment, int sign) {
    const std::int64_t change = sign * static_cast<std::int64_t>(segment.size);
    reserved_ += change;
    if (segment.pooled) borrowed_ += change;
    report(segment.address, change);
  }

  void hold_for_streams(Range& range) noexcept {
    try {
      Held held{&range, {}};
      for (Stream stream : std::exchange(range.other_streams, {})) {
        if (auto fence = upstream_.fence(stream)) held.fences.push_back(std::move(fence));
      }
      held_.push_back(std::move(held));
    } catch (const std::exception&) {
      // With no way to know when the streams are done, the block is never reused.
    }
  }

  // Frees the blocks that other streams have finished with; with `wait`, all of them.
  void reclaim(bool wait) {
    if (held_.empty()) return;
    held_.remove_if([&](Held& held) {
      std::erase_if(held.fences, [&](const std::unique_ptr<Fence>& fence) {
        if (wait) fence->wait();
        return wait || fence->passed();
      });
      if (held.fences.empty()) ranges_.put_back(*held.range);
      return held.fences.empty();
    });
  }

  void report(const void* segment = nullptr, std::int64_t change = 0) const {
    report_pool({this, upstream_.device(), in_use_, reserved_, borrowed_, segment, change});
  }

  Allocator& upstream_;
  const CachingOptions options_;
  mutable std::mutex mutex_;
  FreeRanges ranges_;
  std::list<Segment> segments_;
  std::list<Held> held_;  // Freed, but perhaps still in use on another stream.
  std::size_t in_use_ = 0;
  std::size_t reserved_ = 0;
  std::size_t borrowed_ = 0;
};

CachingAllocator::CachingAllocator(Allocator& upstream, const CachingOptions& options)
    : Allocator(upstream.device()), pool_(std::make_unique<Pool>(upstream, options)) {}

CachingAllocator::~CachingAllocator() { empty_cache(); }

Allocation CachingAllocator::do_allocate(const Request& request) {
  return pool_->allocate(request);
}

void CachingAllocator::do_deallocate(const Allocation& allocation) noexcept {
  pool_->deallocate(*static_cast<Range*>(allocation.context));
}

void CachingAllocator::record_stream(const DataPtr& block, Stream stream) {
  if (!block) return;
  const Allocation* const allocation = allocation_of(block);
  if (allocation == nullptr) {
    throw std::invalid_argument("record_stream was given a block of another allocator");
  }
  pool_->record_stream(*static_cast<Range*>(allocation->context), stream);
}

void CachingAllocator::empty_cache() { pool_->empty_cache(); }

std::size_t CachingAllocator::reserved() const { return pool_->reserved(); }

std::unique_ptr<Fence> CachingAllocator::fence(Stream stream) {
  return pool_->upstream().fence(stream);
}

}  // namespace c10_mem
