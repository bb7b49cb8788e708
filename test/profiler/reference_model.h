// A plain model of the definitions, for random programs. It keeps every call and every change of a
// block, and works each figure out at the end.
#pragma once

#include <opmem/opmem.h>

#include <algorithm>
#include <map>
#include <numeric>

/// Not thread-safe: callers hold one lock around a change and its report.
class ReferenceModel {
 public:
  struct Sums {
    std::int64_t count = 0, self_net = 0, allocated = 0, freed = 0, peak = 0;
    bool operator==(const Sums&) const = default;
  };
  using Table = std::map<std::pair<std::string, opmem::Shapes>, Sums>;
  using Shares = std::map<std::string, std::int64_t>;
  static constexpr int kNoCall = -1;

  struct Block {
    std::int64_t size = 0;
    opmem::Role role = opmem::Role::kOther;
    std::string source = "observed";
  };
  /// Who holds the memory at one instant, by role and by source.
  struct Holders {
    std::int64_t bytes = 0;
    Shares roles, sources;
    bool operator==(const Holders&) const = default;
  };

  int begin(int parent, const std::string& name, std::int64_t extent) {
    const auto id = static_cast<int>(calls_.size());
    calls_.push_back({name, extent, parent, {}, {}});
    (parent == kNoCall ? roots_ : calls_[parent].children).push_back(id);
    return id;
  }

  void alloc(int call, std::uintptr_t address, const Block& block) {
    add(address, block);
    lives_.back().born = ++now_;
    totals_.allocated += block.size;
    ++totals_.allocations;
    charge(call, block.size);
  }

  /// `size` is 0 where the program does not say it.
  void free(int call, std::uintptr_t address, std::int64_t size) {
    if (const auto entry = live_.extract(address)) {
      lives_[entry.mapped()].died = ++now_;
      size = lives_[entry.mapped()].block.size;
    }
    if (size == 0) return;
    totals_.freed += size;
    ++totals_.frees;
    charge(call, -size);
  }

  /// A block that the profile has not seen has been live from its start. A role is for a whole
  /// life.
  void found(std::uintptr_t address, std::int64_t size, opmem::Role role) {
    if (!live_.contains(address)) add(address, {size, role, "preexisting"});
    lives_[live_[address]].block.role = role;
  }

  void step() { step_starts_.push_back(now_); }
  std::int64_t steps() const { return static_cast<std::int64_t>(step_starts_.size()); }

  opmem::Totals totals() const {
    opmem::Totals all = totals_;
    all.peak = peak().bytes;
    return all;
  }
  Holders live() const { return holders_at(now_); }
  Holders peak() const { return highest(0, now_); }
  Holders peak_of_step(std::int64_t step) const {
    return highest(step_starts_[step - 1], step < steps() ? step_starts_[step] : now_);
  }

  static Holders holders_of(const opmem::MemoryView& view) {
    const opmem::Breakdown roles = view.by("role");
    const opmem::Breakdown sources = view.by("source");
    return {view.bytes, {roles.begin(), roles.end()}, {sources.begin(), sources.end()}};
  }

  Table table(bool by_shape) const {
    Table rows;
    for (const int root : roots_) add_rows(root, by_shape, {}, rows);
    if (outside_.count != 0) rows[{"[memory]", {}}] = outside_;
    return rows;
  }

  static Table table_of(const opmem::Report& report, bool by_shape) {
    Table rows;
    for (const opmem::Row& row : report.key_averages({by_shape})) {
      rows[{row.key, row.input_shapes}] = {row.count, row.self_cpu_memory_usage,
                                           row.cpu_memory_allocated, row.cpu_memory_freed,
                                           row.cpu_memory_peak};
    }
    return rows;
  }

 private:
  static constexpr std::size_t kNever = SIZE_MAX;

  struct Call {
    std::string name;
    std::int64_t extent;
    int parent;
    std::vector<int> children;
    Sums sums;
  };
  /// Instants count the changes so far. A block is live from `born` until before `died`.
  struct Life {
    Block block;
    std::size_t born = 0;
    std::size_t died = kNever;
  };

  void add(std::uintptr_t address, const Block& block) {
    live_[address] = lives_.size();
    lives_.push_back({block});
  }

  Holders holders_at(std::size_t instant) const {
    Holders holders;
    for (const auto& [block, born, died] : lives_) {
      if (instant < born || instant >= died) continue;
      holders.bytes += block.size;
      holders.roles[std::string(to_string(block.role))] += block.size;
      holders.sources[block.source] += block.size;
    }
    return holders;
  }

  // At the first instant with the most bytes.
  Holders highest(std::size_t first, std::size_t last) const {
    std::vector<std::int64_t> levels(now_ + 1);
    for (const auto& [block, born, died] : lives_) {
      levels[born] += block.size;
      if (died != kNever) levels[died] -= block.size;
    }
    std::partial_sum(levels.begin(), levels.end(), levels.begin());
    return holders_at(std::max_element(&levels[first], &levels[last] + 1) - levels.data());
  }

  void charge(int call, std::int64_t change) {
    if (call == kNoCall) {
      ++outside_.count;
      outside_.self_net += change;
      (change > 0 ? outside_.allocated : outside_.freed) += std::abs(change);
      outside_.peak = std::max(outside_.peak, change);
      return;
    }
    calls_[call].sums.self_net += change;
    for (; call != kNoCall; call = calls_[call].parent) {
      Sums& sums = calls_[call].sums;
      (change > 0 ? sums.allocated : sums.freed) += std::abs(change);
      sums.peak = std::max(sums.peak, sums.allocated - sums.freed);
    }
  }

  void add_rows(int id, bool by_shape, std::vector<Table::key_type> above, Table& rows) const {
    const Call& call = calls_[id];
    const Table::key_type key{call.name, by_shape ? opmem::Shapes{{call.extent}} : opmem::Shapes{}};
    Sums& row = rows[key];
    ++row.count;
    const Call* last = &call;
    row.self_net += call.sums.self_net;
    while (last->children.size() == 1 && calls_[last->children[0]].name == call.name) {
      last = &calls_[last->children[0]];
      row.self_net += last->sums.self_net;
    }
    if (std::find(above.begin(), above.end(), key) == above.end()) {
      row.allocated += call.sums.allocated;
      row.freed += call.sums.freed;
      row.peak = std::max(row.peak, call.sums.peak);
    }
    above.push_back(key);
    for (const int child : last->children) add_rows(child, by_shape, above, rows);
  }

  std::vector<Call> calls_;
  std::vector<int> roots_;
  Sums outside_;
  std::vector<Life> lives_;
  std::map<std::uintptr_t, std::size_t> live_;  // Into lives_.
  std::size_t now_ = 0;
  std::vector<std::size_t> step_starts_ = {0};
  opmem::Totals totals_;
};
