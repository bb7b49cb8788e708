#include "effects.h"

#include <sstream>

namespace opmem::sandbox {
namespace {

namespace fs = std::filesystem;

// A record is its list's letter, its kind's digit, and two texts that each end in a zero byte.
void add_record(std::string& bytes, char list, int kind, const std::string& first,
                const std::string& second) {
  bytes += std::string{list, static_cast<char>('0' + kind)} + first + '\0' + second + '\0';
}

fs::path new_files_folder(const fs::path& parent) {
  fs::path folder = parent / "files";
  for (int number = 2; fs::exists(fs::symlink_status(folder)); ++number) {
    folder = parent / ("files-" + std::to_string(number));
  }
  return folder;
}

}  // namespace

std::string serialize(const Effects& effects) {
  std::string bytes;
  for (const Change& each : effects.changes) {
    add_record(bytes, 'c', static_cast<int>(each.kind), each.path, each.contents);
  }
  for (const Refusal& each : effects.refusals) {
    add_record(bytes, 'r', static_cast<int>(each.kind), each.target, each.place);
  }
  for (const std::string& each : effects.killed) add_record(bytes, 'k', 0, each, "");
  return bytes;
}

Effects deserialize(const std::string& bytes) {
  Effects effects;
  std::istringstream input(bytes);
  char list = 0;
  char digit = 0;
  for (std::string first, second; input.get(list).get(digit) && std::getline(input, first, '\0') &&
                                  std::getline(input, second, '\0');) {
    const int kind = digit - '0';
    if (list == 'c') effects.changes.push_back({static_cast<Change::Kind>(kind), first, second});
    if (list == 'r') effects.refusals.push_back({static_cast<Refusal::Kind>(kind), first, second});
    if (list == 'k') effects.killed.push_back(first);
  }
  return effects;
}

fs::path keep_files(const Effects& effects, const fs::path& parent) {
  const fs::path working_folder = fs::current_path();
  fs::path folder;
  for (const Change& change : effects.changes) {
    if (change.contents.empty()) continue;
    if (folder.empty()) folder = new_files_folder(parent);
    const fs::path path = change.path;
    const fs::path kept = is_within(change.path, working_folder.native())
                              ? folder / path.lexically_relative(working_folder)
                              : folder / "_root" / path.relative_path();
    fs::create_directories(kept.parent_path());
    if (rename(change.contents.c_str(), kept.c_str()) == 0) continue;
    fs::is_symlink(change.contents) ? fs::copy_symlink(change.contents, kept)
                                    : copy_contents(change.contents, kept);
  }
  return folder;
}

}  // namespace opmem::sandbox
