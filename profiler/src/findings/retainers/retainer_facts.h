// One path of references that keeps blocks alive, as a value.
#pragma once

#include <opmem/detail/walks.h>

#include <set>

#include "query/details.h"

namespace opmem::report {

using adapter::kNativePath;

/// What opmem::Retainer is rendered from. Paths are as recorded: see printable().
struct RetainerFacts {
  /// As in Retainer::reasons.
  enum class Reason : std::uint8_t { kGraph, kView, kException, kGarbage, kNative };

  /// The outermost reason, since its fix frees everything behind it.
  enum class Why : std::uint8_t {
    kPlainReference,
    kNotRecorded,  // These three are of the path "[unknown]".
    kNotScanned,
    kAllocatedAfterScan,
    kNoPythonObject,
    kCycleThroughGraph,
    kGarbage,
    kHandledException,
    kLastException,  // The interpreter's `sys.last_value`.
    kStoredException,
    kGraph,
    kBackwardNeverRan,
    kBackwardNotYetRun,
    kView,
    kViewOfSharedBlock,  // A copy frees nothing, as another path holds the whole block.
    kHeldByNativeCode,
  };

  std::string path;
  std::int64_t bytes = 0;
  std::int64_t blocks = 0;
  std::string line = kUnknown;  ///< Where most of the bytes were allocated.
  std::set<Reason> reasons;
  Why why = Why::kPlainReference;
  std::vector<std::string> others;   ///< Paths that hold some of its blocks too, most bytes first.
  std::vector<std::string> aliases;  ///< Other spellings of the same references.
  std::int64_t shared_bytes = 0;     ///< What `others` keep when this path is cut.
  std::int64_t used_bytes = 0;       ///< What copies of its views would take.
  /// Allocated after the last scan, by code whose earlier blocks this path held.
  std::int64_t estimated_bytes = 0;
  std::int64_t nodes = 0;   ///< Of autograd's graph.
  std::string example;      ///< See adapter::WalkResult.
  std::uint8_t flags = 0;   ///< Of adapter::PathFlag.
  std::uint8_t traits = 0;  ///< Of adapter::PathTrait.

  /// False for "[native]" and "[unknown]".
  bool has_holder() const { return path != kNativePath && path != kUnknown; }
  bool has(Reason reason) const { return reasons.contains(reason); }
  bool is_numpy() const { return (traits & adapter::kToNumpy) != 0; }
};

}  // namespace opmem::report
