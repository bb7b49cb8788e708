// What each Python process of a trial tells of itself, through _virtual_gpu/results.py.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "sandbox/posix.h"

namespace opmem::fit {

/// Why opmem stopped a process.
enum class Stop { kNone, kEnoughSteps, kOutOfMemory, kRefused };

struct ProcessResult {
  Stop stop = Stop::kNone;
  /// The program's line. After kOutOfMemory, that of an `except` around it, if there is one. After
  /// kRefused, a sentence.
  std::string stopped_at;
  std::int64_t steps = 0;
  std::int64_t optimizers = 0;
  std::string idle_optimizer;  ///< The line that made an optimizer which took no step.
  std::int64_t ranks = 0;
  std::string not_modelled;  ///< Where a real card would hold more than the virtual one.
};

/// A named pipe, to which the processes write lines of JSON.
class ResultPipe {
 public:
  explicit ResultPipe(const std::filesystem::path& path);

  int descriptor() const { return pipe_.get(); }
  /// Takes in what has arrived, without waiting.
  void read();
  /// By process id.
  const std::map<std::int64_t, ProcessResult>& results() const { return results_; }

 private:
  sandbox::Descriptor pipe_;
  std::string unfinished_line_;
  std::map<std::int64_t, ProcessResult> results_;
};

}  // namespace opmem::fit
