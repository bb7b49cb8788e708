// A plain model of the definitions, for random programs. It keeps every call and sums at the end.
#pragma once

#include <opmem/opmem.h>

#include <map>

/// Not thread-safe: callers hold one lock around a change and its report.
class ReferenceModel {
 public:
  struct Sums {
    std::int64_t count = 0, self_net = 0, allocated = 0, freed = 0, peak = 0;
    bool operator==(const Sums&) const = default;
  };
  using Table = std::map<std::pair<std::string, opmem::Shapes>, Sums>;
  static constexpr int kNoCall = -1;

  int begin(int parent, const std::string& name, std::int64_t extent) {
    const auto id = static_cast<int>(calls_.size());
    calls_.push_back({name, extent, parent, {}, {}});
    (parent == kNoCall ? roots_ : calls_[parent].children).push_back(id);
    return id;
  }

  void alloc(int call, std::uintptr_t address, std::int64_t size) {
    live_[address] = size;
    totals_.allocated += size;
    ++totals_.allocations;
    live_bytes_ += size;
    totals_.peak = std::max(totals_.peak, live_bytes_);
    charge(call, size);
  }

  void free(int call, std::uintptr_t address, std::int64_t size) {
    if (live_.erase(address) != 0) live_bytes_ -= size;
    totals_.freed += size;
    ++totals_.frees;
    charge(call, -size);
  }

  const opmem::Totals& totals() const { return totals_; }
  std::int64_t live_bytes() const { return live_bytes_; }

  Table table(bool by_shape) const {
    Table rows;
    for (const int root : roots_) add(root, by_shape, {}, rows);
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
  struct Call {
    std::string name;
    std::int64_t extent;
    int parent;
    std::vector<int> children;
    Sums sums;
  };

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

  void add(int id, bool by_shape, std::vector<Table::key_type> above, Table& rows) const {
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
    for (const int child : last->children) add(child, by_shape, above, rows);
  }

  std::vector<Call> calls_;
  std::vector<int> roots_;
  Sums outside_;
  std::map<std::uintptr_t, std::int64_t> live_;
  std::int64_t live_bytes_ = 0;
  opmem::Totals totals_;
};
