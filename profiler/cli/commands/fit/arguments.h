// What the flags of `opmem fit` and `opmem tune` ask for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands/dry_run.h"
#include "fit/trial/trial.h"

namespace opmem::cli {

struct FitArguments {
  std::string gpu;
  std::optional<std::string> memory;
  std::optional<std::string> margin;
  std::optional<std::string> host_memory;
  std::optional<std::string> ranks;
  std::optional<std::string> steps;
  std::optional<std::string> largest;
  std::vector<std::string> changes;  ///< Each is a list, with commas.
  std::optional<std::string> folder;
  /// For opmem.fit(), which keeps the screen, or an error, apart from the program's output.
  std::optional<std::string> screen_file;
  std::optional<double> seconds;  ///< For tests, which cannot wait for the usual time.
  SandboxArguments sandbox;
  bool measures_all = false;
  bool as_json = false;
};

/// These two throw std::invalid_argument.
std::int64_t whole_number(const std::string& text, const char* option, std::int64_t least,
                          std::int64_t most);
fit::TrialRequest request_of(const FitArguments& arguments, const fit::Command& program);

/// For a shell: `opmem SUBCOMMAND` on the same machine and program.
std::string command_line(const std::string& subcommand, const FitArguments& arguments,
                         const fit::Command& program);

void print_screen(const std::string& screen, const FitArguments& arguments);
/// An error also goes where the screen would have, and is thrown again.
int with_errors_kept(const FitArguments& arguments, const std::function<int()>& command);
int status_of(fit::Verdict verdict);

}  // namespace opmem::cli
