// The commands. Each returns the exit status, or throws for misuse or an unreadable file.
#pragma once

#include <opmem/options.h>

#include <optional>
#include <string>
#include <vector>

#include "cli/commands/dry_run.h"

namespace opmem::cli {

inline constexpr int kOverLimit = 1;
inline constexpr int kFailure = 2;

struct RunArguments {
  std::string folder;
  ProfilerOptions options;  // Only what the flags name.
  bool light = false;
  std::optional<std::string> max_trace;
  bool heap = false;
  std::optional<std::string> heap_threshold;
  std::optional<std::string> virtual_gpu;
  SandboxArguments sandbox;
};
[[noreturn]] void run(const RunArguments& arguments, const std::vector<std::string>& program);

int diff(const std::string& old_path, const std::string& new_path);

struct CheckArguments {
  std::string path;
  std::optional<std::string> max_peak;
  std::optional<std::string> max_rss;
  std::optional<std::string> max_growth;
  std::optional<std::string> baseline;
  std::string tolerance = "0";
};
int check(const CheckArguments& arguments);

int doctor();

}  // namespace opmem::cli
