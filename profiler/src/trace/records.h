// The records of a trace. docs/trace-format.md describes the same layout.
#pragma once

#include <c10_mem/device.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace opmem::trace {

using Word = std::uint64_t;

/// A record is a header word and a payload. The comments give the header's argument, then each
/// payload word. The numbers are part of the file format.
enum class Kind : std::uint8_t {
  kClock = 1,   // -; nanoseconds since the start
  kDefine = 2,  // payload words; a Definition, which takes the stream's next id, from 1
  kThread = 3,  // the id of the thread that writes from here on
  kBegin = 4,   // site; the scope takes the stream's next serial, from 0
  kEnd = 5,     // serial
  kStack = 6,   // stack: the thread's, from here on
  kModule = 7,  // text: likewise
  kTag = 8,     // tag: likewise

  // From here on the argument is the low half of a ticket, which orders records across streams.
  kAlloc = 16,         // address, Extent
  kAllocRounded = 17,  // address, Extent, requested bytes
  kFree = 18,          // address, Extent (size 0 if unknown)
  kFound = 19,         // address, Extent: a block that may be older than the profile
  kRetag = 20,         // address, Extent whose flags are a Property, the property's value
  kUse = 21,           // address, Extent: the running op takes this block
  kStep = 22,          // 1 if the user marked it, 0 for an optimizer step
  kCapture = 23,       // context: workers may continue the open scope
  kResume = 24,        // context; takes a serial, which a kEnd closes
  kRelease = 25,       // context: no more workers will
  kEndElsewhere = 26,  // stream | serial << 32: ends a scope that another thread began
  kForward = 27,       // link: the open op made a node of the autograd graph
  kBackward = 28,      // link: the open op runs that node
  kPool = 29,          // pool, Extent (in use), reserved, borrowed, segment, signed segment change
  kSample = 30,        // Extent (bytes the system sees), malloc's unused bytes, highest RSS; or -1
  kOutOfMemory = 31,   // Extent (the request)
  kWarning = 32,       // kind text | message text << 32
  kNote = 33,          // key text | value text << 32: a fact about the process
  kStop = 34,          // the profile or the process ends here
  kGoOn = 35,          // it did not after all: an exec failed
};

constexpr bool is_ticketed(Kind kind) { return kind >= Kind::kAlloc; }

/// Words after the header, or -1 for no such kind. A kDefine gives its own length.
constexpr int payload_words(Kind kind) {
  using enum Kind;
  switch (kind) {
    case kDefine:
    case kThread:
    case kBegin:
    case kEnd:
    case kStack:
    case kModule:
    case kTag:
    case kStop:
    case kGoOn:
      return 0;
    case kClock:
    case kStep:
    case kCapture:
    case kResume:
    case kRelease:
    case kEndElsewhere:
    case kForward:
    case kBackward:
    case kOutOfMemory:
    case kWarning:
    case kNote:
      return 1;
    case kAlloc:
    case kFree:
    case kFound:
    case kUse:
      return 2;
    case kAllocRounded:
    case kRetag:
    case kSample:
      return 3;
    case kPool:
      return 6;
  }
  return -1;
}

constexpr Word pair(std::uint32_t low, std::uint32_t high) { return low | Word{high} << 32; }
constexpr std::uint32_t low_half(Word word) { return static_cast<std::uint32_t>(word); }
constexpr std::uint32_t high_half(Word word) { return static_cast<std::uint32_t>(word >> 32); }

struct Header {
  /// A longer gap takes a kClock record.
  static constexpr std::int64_t kMaxDelay = (1 << 24) - 1;

  Kind kind;
  std::uint32_t delay;  // Nanoseconds since the stream's previous record.
  std::uint32_t argument;

  constexpr Word pack() const {
    return pair(static_cast<std::uint32_t>(kind) | delay << 8, argument);
  }
  static constexpr Header unpack(Word word) {
    return {static_cast<Kind>(word & 0xFF), low_half(word) >> 8, high_half(word)};
  }
};

/// What a kRetag sets.
enum class Property : std::uint8_t { kName = 0, kRole = 1, kModule = 2, kTensor = 3 };

/// How a block is known. Each source has addresses of its own.
enum class Source : std::uint8_t { kObserved = 0, kHeap = 1, kPlanned = 2 };
inline constexpr std::size_t kSources = 3;

/// A size, a device and a source in one word.
struct Extent {
  static constexpr Word kMaxSize = (Word{1} << 48) - 1;
  static constexpr std::uint8_t kPooled = 1;  // Flags of an allocation.
  static constexpr std::uint8_t kReused = 2;
  static constexpr std::uint8_t kForeign = 4;   // Of a free: its thread is not being profiled.
  static constexpr std::uint8_t kBorrowed = 8;  // Of a found block: its free will not be seen.
  static constexpr std::uint8_t kUnknown = 1;   // Of a sample: the system gave no figure.

  std::int64_t size = 0;
  c10_mem::Device device = c10_mem::kCPU;
  std::uint8_t flags = 0;  // Six bits.
  Source source = Source::kObserved;

  constexpr Word pack() const {
    return static_cast<Word>(size) | static_cast<Word>(device.index() + 1) << 48 |
           Word{flags} << 56 | static_cast<Word>(source) << 62;
  }
  static constexpr Extent unpack(Word word) {
    const auto code = static_cast<int>(word >> 48 & 0xFF);
    return {static_cast<std::int64_t>(word & kMaxSize),
            code == 0 ? c10_mem::kCPU : c10_mem::Device::cuda(code - 1),
            static_cast<std::uint8_t>(word >> 56 & 0x3F), static_cast<Source>(word >> 62)};
  }
};

/// A record as the reader hands it on.
struct Record {
  Kind kind;
  std::uint32_t argument;
  std::int64_t time;
  const Word* payload;
};

}  // namespace opmem::trace
