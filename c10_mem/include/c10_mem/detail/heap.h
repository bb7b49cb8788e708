// How the malloc family reports to the hook under `opmem run --heap`. Private.
//
// These reports have a method of their own, so that no listener runs inside every malloc unasked.
#pragma once

#include <c10_mem/api.h>

#include <cstddef>
#include <cstdint>

namespace c10_mem::detail {

struct HeapEvent {
  enum class Kind : std::uint8_t {
    kAlloc,
    kFree,
    kExiting,     ///< The process is about to end or exec, with no exit handler.
    kExecFailed,  ///< That exec failed.
  };

  Kind kind = Kind::kAlloc;
  const void* address = nullptr;
  std::size_t size = 0;  ///< Of an allocation.
};

C10_MEM_API void dispatch(const HeapEvent& event) noexcept;

enum class Unreported : std::uint8_t {
  kNothing,
  kAllocations,  ///< An allocator is at work, and will report them itself.
  kAll,          ///< The thread holds a lock that recording needs, such as malloc's.
};

C10_MEM_API extern C10_MEM_THREAD_LOCAL Unreported unreported;

/// While it lives, this thread's calls of the malloc family are left out.
class HeapPause {
 public:
  explicit HeapPause(Unreported what = Unreported::kAll) noexcept : before_(unreported) {
    if (what > before_) unreported = what;
  }
  HeapPause(const HeapPause&) = delete;
  HeapPause& operator=(const HeapPause&) = delete;
  ~HeapPause() { unreported = before_; }

  Unreported before() const noexcept { return before_; }

 private:
  Unreported before_;
};

}  // namespace c10_mem::detail
