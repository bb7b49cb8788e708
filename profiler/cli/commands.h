// The commands. Each returns the exit status, or throws for misuse or an unreadable file.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace opmem::cli {

inline constexpr int kOverLimit = 1;
inline constexpr int kFailure = 2;

struct RunArguments {
  std::string folder;
  std::vector<std::string> flags;
  std::optional<std::string> max_trace;
  bool heap = false;
  std::optional<std::string> heap_threshold;
};
[[noreturn]] void run(const RunArguments& arguments, const std::vector<std::string>& program);

int diff(const std::string& old_path, const std::string& new_path);

struct CheckArguments {
  std::string path;
  std::optional<std::string> max_peak;
  std::optional<std::string> max_rss;
  std::optional<std::string> baseline;
  std::string tolerance = "0";
};
int check(const CheckArguments& arguments);

}  // namespace opmem::cli
