#include "findings/retainers/retainers.h"

#include <opmem/detail/secrets.h>

#include "render/text/retainer_text.h"

namespace opmem::report {
namespace {

template <class Key>
std::vector<Key> by_most_bytes(const std::map<Key, std::int64_t>& bytes) {
  std::vector<Key> keys;
  keys.reserve(bytes.size());
  for (const auto& entry : bytes) keys.push_back(entry.first);
  std::stable_sort(keys.begin(), keys.end(),
                   [&](const Key& a, const Key& b) { return bytes.at(a) > bytes.at(b); });
  return keys;
}

std::string main_line(const State& state, const std::map<Id, std::int64_t>& bytes_by_origin) {
  constexpr Id kOlder = ~Id{0};
  std::map<std::string, std::int64_t> lines;
  for (const auto& [id, bytes] : bytes_by_origin) {
    if (id == kOlder) {
      lines[kPreexisting] += bytes;
      continue;
    }
    const replay::Origin& origin = state.process.origins[id];
    lines[line_of(state, origin.node, origin.place.stack)] += bytes;
  }
  return lines.empty() ? kUnknown : by_most_bytes(lines).front();
}

}  // namespace

Retention retention_of(const State& state, const replay::records::Path& path) {
  Retention retention;
  retention.path = detail::redacted_path(state.dictionary().texts[path.text]);
  retention.line = kUnknown;
  retention.example = detail::redacted_path(state.dictionary().texts[path.example]);
  retention.nodes = path.nodes;
  retention.traits = path.traits;
  if (retention.nodes > 0) retention.flags = adapter::kThroughGraph;
  return retention;
}

Retainers::Retainers(const State& state, c10_mem::Device device)
    : state_(state), device_(state.dictionary().id_of(device)) {
  constexpr std::int64_t kLongGraph = 1000;  // Nodes: about a megabyte outside tensors.
  const auto& walk = state.analyses.retainers.last;
  by_path_.resize(walk.paths.size() + 2);
  by_path_.front().path = kNativePath;
  by_path_.front().flags = adapter::kFromNativeCode;
  by_path_.back().path = kUnknown;
  for (std::size_t i = 0; i < walk.paths.size(); ++i) {
    by_path_[i + 1] = retention_of(state, walk.paths[i]);
  }
  for (const Held& held : walk.blocks) {
    if (held.device != device_) continue;
    by_path_[held.path].flags |= held.flags;
    Sum& sum = by_origin_[held.origin][held.path];
    sum = {sum.bytes + held.size, sum.blocks + 1};
  }
  add_live_blocks();
  add_former_piles();
  for (Retention& retention : by_path_) {
    put_in_words(retention, state);
    if (retention.blocks > 0 || retention.nodes >= kLongGraph) all_.push_back(retention);
  }
  std::stable_sort(all_.begin(), all_.end(),
                   [](const Retention& a, const Retention& b) { return a.bytes > b.bytes; });
}

void Retainers::add_live_blocks() {
  struct Parts {
    std::map<Id, std::int64_t> origins, others, aliases;  // Bytes.
  };
  std::map<Id, Parts> parts;
  const std::map<Id, Id> presumed = presumed_paths();
  const auto unknown = static_cast<Id>(by_path_.size() - 1);
  for (const auto& [address, block] : state_.process.devices[device_].live_blocks()) {
    const Held* const held = find(address, block);
    const auto pile = presumed.find(block.origin);
    const Id path =
        held != nullptr ? held->path : (pile != presumed.end() ? pile->second : unknown);
    Retention& retention = by_path_[path];
    Parts& its = parts[path];
    retention.bytes += block.size;
    ++retention.blocks;
    its.origins[block.is_preexisting() ? ~Id{0} : block.origin] += block.size;
    if (held == nullptr) {
      retention.presumed_bytes += path == unknown ? 0 : block.size;
      continue;
    }
    // A pool's rounding is no view's doing.
    retention.used_bytes +=
        held->path == 0 || held->used >= block.requested ? block.size : held->used;
    if (!held->others.empty()) retention.shared_bytes += block.size;
    for (const Id other : held->others) its.others[other] += block.size;
    for (const Id alias : held->aliases) its.aliases[alias] += block.size;
  }
  for (Retention& retention : by_path_) retention.line = kUnknown;
  for (const auto& [path, its] : parts) {
    Retention& retention = by_path_[path];
    retention.line = main_line(state_, its.origins);
    for (const Id other : by_most_bytes(its.others))
      retention.others.push_back(by_path_[other].path);
    for (const Id alias : by_most_bytes(its.aliases))
      retention.aliases.push_back(by_path_[alias].path);
    const std::int64_t seen = retention.bytes - retention.presumed_bytes;
    if (path == unknown || seen <= 0) {
      retention.used_bytes = retention.bytes;
    } else if (retention.presumed_bytes > 0 && retention.used_bytes >= 0) {
      const double share = static_cast<double>(retention.used_bytes) / static_cast<double>(seen);
      const std::int64_t half = retention.presumed_bytes / 2;  // The whole may round past int64.
      retention.used_bytes +=
          static_cast<std::int64_t>(std::min(share, 1.0) * static_cast<double>(half)) * 2;
    }
  }
}

void Retainers::add_former_piles() {
  const replay::analyses::Retainers& walks = state_.analyses.retainers;
  for (const auto& [origin, pile] : walks.piles) {
    if (pile.walk == walks.last.ticket) continue;
    Retention& retention =
        former_.try_emplace(pile.share.path.text, retention_of(state_, pile.share.path))
            .first->second;
    retention.flags |= pile.share.flags;
    retention.bytes += pile.share.bytes;
    retention.used_bytes += pile.used;
    retention.blocks += pile.blocks;
  }
  for (auto& [text, retention] : former_) put_in_words(retention, state_);
  if (walks.longest_graph.nodes == 0) return;
  longest_graph_ = retention_of(state_, walks.longest_graph);
  put_in_words(*longest_graph_, state_);
}

// A leak goes on after the last walk of a run that is killed.
std::map<Id, Id> Retainers::presumed_paths() const {
  constexpr std::int64_t kPile = 3;
  const auto is_pile = [](const std::pair<const Id, Sum>& path) {
    return path.second.blocks >= kPile;
  };
  std::map<Id, Id> piles;
  for (const auto& [origin, paths] : by_origin_) {
    if (std::count_if(paths.begin(), paths.end(), is_pile) == 1)
      piles[origin] = std::find_if(paths.begin(), paths.end(), is_pile)->first;
  }
  return piles;
}

const Retainers::Held* Retainers::find(std::uint64_t address, const replay::Block& block) const {
  const std::vector<Held>& blocks = state_.analyses.retainers.last.blocks;
  const std::tuple key(device_, address, block.ticket);
  const auto found = std::partition_point(blocks.begin(), blocks.end(),
                                          [&](const Held& held) { return held.key() < key; });
  return found != blocks.end() && found->key() == key ? &*found : nullptr;
}

const Retention* Retainers::of_block(std::uint64_t address, const replay::Block& block) const {
  const Held* const held = find(address, block);
  return held == nullptr ? nullptr : &by_path_[held->path];
}

bool Retainers::is_held_alone(std::uint64_t address, const replay::Block& block) const {
  const Held* const held = find(address, block);
  return held != nullptr && held->path != 0 && held->others.empty();
}

std::int64_t Retainers::used_bytes(std::uint64_t address, const replay::Block& block) const {
  if (!is_held_alone(address, block)) return block.size;
  const std::int64_t used = find(address, block)->used;
  return used >= block.requested ? block.size : used;
}

const Retention* Retainers::of_origins(std::span<const Id> origins) const {
  constexpr std::int64_t kSmallestShare = 10;
  std::map<const Retention*, std::int64_t> bytes;
  const replay::analyses::Retainers& walks = state_.analyses.retainers;
  for (const Id origin : origins) {
    const auto pile = walks.piles.find(origin);
    if (pile != walks.piles.end() && pile->second.walk != walks.last.ticket) {
      bytes[&former_.at(pile->second.share.path.text)] += pile->second.share.bytes;
      continue;
    }
    const auto paths = by_origin_.find(origin);
    if (paths == by_origin_.end()) continue;
    for (const auto& [path, sum] : paths->second) bytes[&by_path_[path]] += sum.bytes;
  }
  std::int64_t all = 0;
  std::pair<const Retention*, std::int64_t> most = {nullptr, -1};
  for (const auto& each : bytes) {
    all += each.second;
    if (each.second > most.second) most = each;
  }
  return most.second >= all / kSmallestShare ? most.first : nullptr;
}

const Retention* Retainers::of_origin(Id origin) const {
  const auto [known, is_new] = holder_of_origin_.try_emplace(origin);
  if (is_new) known->second = of_origins({&origin, 1});
  return known->second;
}

}  // namespace opmem::report
