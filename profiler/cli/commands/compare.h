// The comparison that `diff` and `check` share.
#pragma once

#include "cli/traces/runs.h"

namespace opmem::cli {

struct Pair {
  const Outline* before;
  const Outline* after;
};

/// Pids differ between runs, so processes pair up by rank, and within a rank by weight. One with no
/// counterpart is compared with the heaviest of its rank, or else of all.
std::vector<Pair> pair_up(const Run& before, const Run& after);

/// Those that either used, and that both files can hold.
std::set<c10_mem::Device> devices_of(const Pair& pair);

/// The peak of one of the pair. If only one of them looked for the blocks that are older than its
/// profile, as `--modules` does, it leaves those out.
std::int64_t comparable_peak(const Pair& pair, const Outline& trace, c10_mem::Device device);

/// What changed in these devices' peaks. It reads both traces again.
std::string compare(const Pair& pair, const std::set<c10_mem::Device>& devices);

/// Says on which virtual GPUs these traces were recorded, if any were.
void print_virtual_gpus(const Outlines& loaded, const std::string& path);

}  // namespace opmem::cli
