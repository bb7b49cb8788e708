// What the one screen and the page both say, in words but not laid out. All of it is printable.
#pragma once

#include <opmem/report.h>

namespace opmem::report {

/// " in step 2, backward (train.py:19)"; empty if the peak is the profile's start.
std::string peak_moment(const Report& report, c10_mem::Device device);

/// Whether the profile recorded what advice needs. If not, the reader is told once, elsewhere.
bool can_advise(const Report& report);

struct Keeper {
  std::string path;
  std::int64_t bytes = 0;
  std::int64_t blocks = 0;
  std::string line;   // "train.py:31", or empty.
  std::string words;  // Why it keeps them, what frees them, and who else holds them.
  bool has_remedy = false;
};

/// The device's retainers, largest first. None if Python's objects were never walked.
std::vector<Keeper> keepers(const Report& report, c10_mem::Device device);

}  // namespace opmem::report
