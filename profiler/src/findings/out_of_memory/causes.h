// Why an allocation failed.
#pragma once

#include "findings/retainers/retainer_facts.h"
#include "query/attribution.h"

namespace opmem::report {

/// Memory that the program had no more use for at a failure: garbage, or a traceback's.
struct Unwanted {
  std::int64_t bytes = 0;
  bool is_garbage = false;
  RetainerFacts largest = {};
  bool has_other_paths = false;
  std::uint64_t scan = 0;  // The ticket of the scan that found it.
};

struct Cause {
  enum class Kind : std::uint8_t {
    kUnwanted,          // `bytes` is that of `unwanted`,
    kLimit,             // or free on the device,
    kOutsideTorch,      // held outside torch,
    kOtherPools,        // free in other pools,
    kWaitingForStream,  // freed but still in a stream's use,
    kFragmentation,     // free in the request's pool,
    kSmallPieces,       // free there too, with no evidence that the whole batch would fit,
    kLiveMemory,        // or cached.
  };
  Kind kind = Kind::kLiveMemory;
  std::int64_t bytes = 0;
  std::optional<Unwanted> unwanted = {};  // It may be there with any kind.
  std::int64_t device_total = 0;          // 0 if this and the next two are unknown.
  std::int64_t device_free = 0;
  std::int64_t outside_torch = 0;
  /// For kFragmentation and kSmallPieces: what the pool could hand out if it had no gaps, and the
  /// most that the batch would need of that, if the trace shows it.
  std::int64_t room = 0;
  std::optional<std::int64_t> need = {};
};

/// `lines` are those of the device just then.
Cause cause_of(const State& state, const replay::analyses::Failure& failure,
               const Reconciliation& lines);

}  // namespace opmem::report
