// The parts of the one screen that follow the peak. Each is whole lines, or empty.
#pragma once

#include "render/text/conclusions.h"
#include "render/text/summary.h"

namespace opmem::report {

std::string fixes_text(const Report& report, c10_mem::Device device, const Screen& screen);

/// The `most` largest that hold at least `least` bytes, each with what to know about it.
std::string keepers_text(const std::vector<Keeper>& keepers, std::size_t most, std::int64_t least,
                         Width width);

}  // namespace opmem::report
