// All that grows in a process, as data and in words. Exported, privately, for the `opmem` program.
#pragma once

#include <opmem/report.h>

namespace opmem::report {

/// The growing sites that have one holder; or where none is known, one line.
struct Leak {
  std::string path;  ///< The holder's, as recorded. Empty if it is not known.
  std::string why;   ///< Printable, as is the next. Either may be empty.
  std::string remedy;
  std::int64_t bytes_per_step = 0;
  std::int64_t bytes = 0;     ///< So far.
  std::vector<Growth> sites;  ///< Largest first; never empty.
  bool gets_larger = false;   ///< Its largest site has ever larger blocks, not more of them,
  bool is_kv_cache = false;   ///< and they are a decoder's keys and values.
};

struct DeviceLeaks {
  c10_mem::Device device;
  bool has_steps = true;  ///< Otherwise the rates are of each block that a site gains.
  std::int64_t bytes_per_step = 0;
  std::int64_t bytes = 0;      ///< So far,
  std::int64_t bytes_now = 0;  ///< and what of that has not been freed since.
  std::vector<Leak> leaks;     ///< Largest first; never empty.
};

/// An autograd graph that spans many steps.
struct LongGraph {
  std::string path;
  std::int64_t nodes = 0;
  bool is_gone = false;  ///< The count is from a walk during the run.
};

/// The resident set, less the blocks on the CPU.
struct ResidentGrowth {
  std::int64_t bytes_per_step = 0;
  std::int64_t bytes = 0;
  std::int64_t kept_by_malloc = 0;  ///< The part of `bytes` that is free space.
  std::vector<LongGraph> graphs = {};
  /// A block so large that writing it for the first time could be the whole rise.
  std::optional<Block> unwritten = {};
};

struct Recompiled {
  std::string name;
  std::string line;
  std::int64_t count = 0;
  std::int64_t bytes = 0;  ///< How far RSS outside tensors rose from the first time to the last.
};

/// A forked process's private memory, and how much of the rise is copies of its parent's pages.
struct CopyOnWrite {
  std::int64_t first = 0;
  std::int64_t last = 0;
  std::int64_t copied = 0;
};

struct Leaks {
  std::int64_t steps = 0;
  std::string callee;       ///< If the steps are the calls of a model or a function, its name.
  std::string cannot_tell;  ///< Why no rate by step is known. Printable; empty if one is.
  bool follows_rss = false;
  bool has_retainers = false;
  std::vector<DeviceLeaks> devices;  ///< Those on which something grows.
  std::optional<ResidentGrowth> resident;
  std::vector<Recompiled> recompiled;
  std::optional<CopyOnWrite> copy_on_write;
};

OPMEM_API Leaks leaks(const Report& report);

/// A paragraph of the screen. All of it is printable.
struct GrowthFinding {
  std::string headline;  ///< "growing by 2.30 MiB a step, 92.00 MiB so far"
  /// Each is a subject, such as "train.py: features[*]", and what to know and do about it.
  std::vector<std::pair<std::string, std::string>> rows = {};
  bool is_alarm = true;  ///< False for "no growth", and for why that cannot be told.
};

/// Never empty.
OPMEM_API std::vector<GrowthFinding> growth_findings(const Leaks& leaks);

/// Of the processes whose private memory grew by copy-on-write, together.
OPMEM_API std::optional<GrowthFinding> workers_finding(std::span<const Report> processes);

OPMEM_API std::string findings_text(std::span<const GrowthFinding> findings);

}  // namespace opmem::report
