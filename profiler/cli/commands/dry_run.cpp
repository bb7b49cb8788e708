#include "cli/commands/dry_run.h"

#include <fmt/core.h>

#include <algorithm>

#include "cli/process/system.h"
#include "fit/launch.h"
#include "render/text/layout.h"

namespace opmem::cli {
namespace {

namespace fs = std::filesystem;
using sandbox::Change;

std::vector<std::string> hub_command() {
  const fs::path server = fit::program_folder().parent_path() / "_hub_proxy";
  if (!exists(server)) return {};  // This opmem is for C and C++.
  return {own_python(), "-E", "-B", server};
}

std::string short_path(const fs::path& given) {
  std::error_code ignored;
  const fs::path here = fs::current_path(ignored);
  const fs::path path = (here / given).lexically_normal();
  const bool is_inside = !here.empty() && sandbox::is_within(path.native(), here.native());
  return report::printable((is_inside ? path.lexically_relative(here) : path).native());
}

// "removed a, b, c and 9 more". The shortest paths say the most.
std::string change_words(const std::vector<Change>& changes, Change::Kind kind, const char* verb) {
  constexpr std::size_t kMostNamed = 3;
  constexpr std::size_t kMostColumns = 120;
  std::vector<std::string> paths;
  for (const Change& change : changes) {
    if (change.kind == kind) paths.push_back(short_path(change.path));
  }
  if (paths.empty()) return "";
  const auto rank = [](const std::string& path) {
    return std::pair(path.starts_with('/'), std::count(path.begin(), path.end(), '/'));
  };
  std::stable_sort(paths.begin(), paths.end(), [&](auto& a, auto& b) { return rank(a) < rank(b); });
  const std::size_t more = paths.size() - std::min(paths.size(), kMostNamed);
  paths.resize(paths.size() - more);
  for (std::string& path : paths) path = report::clip_front(path, kMostColumns);
  return fmt::format("{} {}{}", verb, report::join(paths, ", "),
                     more == 0 ? "" : fmt::format(" and {} more", more));
}

std::string changes_line(const std::vector<Change>& changes, const fs::path& kept) {
  std::vector<std::string> parts{change_words(changes, Change::Kind::kOverwritten, "overwritten"),
                                 change_words(changes, Change::Kind::kRemoved, "removed"),
                                 change_words(changes, Change::Kind::kCreated, "created")};
  std::erase(parts, "");
  if (parts.empty()) return "";
  return fmt::format("Without the sandbox, the program would have {}.{}\n",
                     report::join(parts, "; "),
                     kept.empty() ? "" : fmt::format(" What it wrote is in {}.", short_path(kept)));
}

std::string refusal_line(const sandbox::Refusal& refusal) {
  const std::string target = report::printable(refusal.target);
  const std::string place = report::printable(refusal.place);
  if (refusal.kind == sandbox::Refusal::Kind::kUpload)
    return fmt::format("The sandbox skipped an upload to {} on the Hub, from {}.\n", target, place);
  return fmt::format(
      "The sandbox refused a connection to {}, from {}. If the program needs data from there, add "
      "--allow-network.\n",
      target, place);
}

}  // namespace

std::optional<sandbox::Options> sandbox_options(const SandboxArguments& arguments) {
  if (arguments.is_off) {
    fmt::print(stderr,
               "opmem: with --no-sandbox, the virtual GPU's made-up values can replace your real "
               "files, and reach the network\n");
    return std::nullopt;
  }
  sandbox::Options options{{}, arguments.allows_network, hub_command()};
  for (const std::string& given : arguments.writable) {
    if (given.empty())
      throw std::invalid_argument("--allow-write takes a path, not an empty string");
    fs::path path = fs::weakly_canonical(fs::absolute(given));
    if (!path.has_filename()) path = path.parent_path();
    fmt::print(stderr,
               "opmem: with --allow-write, the virtual GPU's made-up values can replace real files "
               "at {}\n",
               report::printable(path.native()));
    options.writable.push_back(path);
  }
  if (arguments.allows_network) {
    fmt::print(stderr,
               "opmem: with --allow-network, the virtual GPU's made-up values can reach other "
               "programs and machines\n");
  }
  return options;
}

std::string unavailable_text(const sandbox::Unavailable& error) {
  return fmt::format(
      "the program was not started, as its files cannot be protected: {}. The sandbox needs Linux "
      "4.8 or later with ptrace and seccomp, and cannot run under a debugger or another sandbox of "
      "opmem's. --no-sandbox runs without it, and made-up values can then replace real files",
      error.what());
}

fs::path keep_files_in(const std::string& folder, const sandbox::Effects& effects) {
  try {
    return folder.empty() ? fs::path() : sandbox::keep_files(effects, folder);
  } catch (const std::system_error& error) {
    fmt::print(stderr, "opmem: cannot keep all of the program's files in {}: {}\n",
               report::printable(folder), error.code().message());
    return {};
  }
}

std::string effects_text(const sandbox::Effects& effects, const fs::path& kept) {
  std::string text;
  for (const sandbox::Refusal& refusal : effects.refusals) text += refusal_line(refusal);
  if (!effects.killed.empty()) {
    text += fmt::format("The sandbox ended what the command left running: {}.\n",
                        report::clip(report::join(effects.killed, ", "), 200));
  }
  text += changes_line(effects.changes, kept);
  return text.empty() ? "" : '\n' + text;
}

}  // namespace opmem::cli
