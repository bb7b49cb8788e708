// Facts about a profiled process, which its trace keeps as pairs of texts. Private.
#pragma once

#include <opmem/report.h>

namespace opmem::detail {

/// Names the virtual GPU of a run.
inline constexpr const char* kVirtualGpuNote = "virtual_gpu";
/// Set in a trial of `opmem fit`, whose reports need not point to that command.
inline constexpr const char* kTrialNote = "trial";
/// Which tool's file a trace was made from: "a torch.profiler trace".
inline constexpr const char* kImportedNote = "imported";
/// Set if that file holds none of the CPU's memory, or only pinned memory.
inline constexpr const char* kNoCpuNote = "no_cpu";
/// Set if the process has no Python interpreter.
inline constexpr const char* kNoPythonNote = "no_python";
/// With a CUDA ordinal after it: the bytes in use on that card, if NVML does not list the process.
inline constexpr const char* kWholeCardNote = "whole_card.";

/// The value that was last noted under `key`; empty if none was.
OPMEM_API std::string note_of(const Report& report, const char* key);

/// What the resident set is known not to have exceeded. It is above Process::peak_rss if the
/// process had been higher before the profile, which then knows only its own samples.
OPMEM_API std::optional<std::int64_t> rss_at_most(const Report& report);

/// The peak without the blocks that are older than the profile, which only some options find.
OPMEM_API std::int64_t peak_of_new_blocks(const Report& report, c10_mem::Device device);

}  // namespace opmem::detail
