#include "query/rows.h"

#include <opmem/detail/devices.h>
#include <opmem/detail/notes.h>
#include <opmem/error.h>

#include <utility>

#include "query/views.h"
#include "strings/strings.h"

namespace opmem {

const Row* Rows::find(std::string_view key) const {
  const auto found = std::find_if(begin(), end(), [&](const Row& row) { return row.key == key; });
  return found == end() ? nullptr : &*found;
}

bool detail::has_rows_of(const Report& report, c10_mem::Device device) {
  const replay::State& state = report.data().state;
  return state.analyses.rows.has_rows_of(state.dictionary().id_of(device));
}

namespace report {
namespace {

struct Group {
  Id node = 0;  // Its first.
  std::vector<Id> frames;
  std::int64_t calls = 0;
  replay::analyses::Total total;
  replay::analyses::Self self;
  bool top_level = false;
  std::size_t open = 0;  // Its nodes on the path that is being walked.
};

// Returns each node's group. The root has group 0 to itself.
std::vector<std::size_t> assign_groups(const State& state, const GroupBy& by,
                                       std::vector<Group>& groups) {
  const replay::CallTree& tree = state.tree();
  std::vector<std::size_t> group_of(tree.nodes.size());
  std::map<std::tuple<Id, Id, std::vector<Id>>, std::size_t> known;
  groups.emplace_back();
  for (Id node = 1; node < tree.nodes.size(); ++node) {
    const replay::Site& site = state.dictionary().sites[tree.keys[node].site];
    std::vector<Id> frames;
    if (by.group_by_stack_n > 0) {
      frames = frames_of(state, node, tree.keys[node].place.stack);
      frames.resize(std::min<std::size_t>(frames.size(), by.group_by_stack_n));
    }
    const auto [entry, added] = known.try_emplace(
        {site.name, by.group_by_input_shape ? site.shapes : 0, frames}, groups.size());
    if (added) {
      groups.emplace_back().node = node;
      groups.back().frames = std::move(frames);
    }
    group_of[node] = entry->second;
  }
  return group_of;
}

// A node inside another of its group adds calls and self figures, but no totals: those are in the
// outer one's already.
void sum_groups(const State& state, const replay::analyses::Rows& rows,
                const std::vector<std::size_t>& group_of, std::vector<Group>& groups) {
  const replay::CallTree& tree = state.tree();
  const auto count = static_cast<Id>(tree.nodes.size());
  std::vector<Id> first_child(count);
  std::vector<Id> next_sibling(count);
  for (Id node = 1; node < count; ++node) {
    next_sibling[node] = std::exchange(first_child[tree.keys[node].parent], node);
  }
  Id node = 0;
  do {  // Depth first, without recursion: scopes may nest deeply.
    Group& group = groups[group_of[node]];
    const replay::analyses::NodeSums& sums = rows.nodes[node];
    group.calls += state.analyses.rows.nodes[node].calls;  // "[memory]" counts every device's.
    group.self.add(sums.self);
    group.top_level |= tree.keys[node].parent == 0;
    if (group.open++ == 0) group.total.add(sums.total);

    Id next = first_child[node];
    for (; next == 0 && node != 0; node = tree.keys[node].parent) {
      --groups[group_of[node]].open;
      next = next_sibling[node];
    }
    node = next;
  } while (node != 0);
}

Row row_of(const State& state, const Group& group, const GroupBy& by) {
  Row row;
  static_cast<Figures&>(row) = figures_of(group.total, group.self);
  row.key = name_of(state, group.node);
  row.count = group.calls;
  row.top_level = group.top_level;
  if (by.group_by_input_shape) row.input_shapes = shapes_of(state, group.node);
  for (const Id frame : group.frames) row.stack.push_back(frame_text(state, frame));
  return row;
}

}  // namespace

Figures figures_of(const replay::analyses::Total& total, const replay::analyses::Self& self) {
  const auto microseconds = [](std::int64_t ns) { return static_cast<double>(ns) / 1000; };
  const auto& [cpu, device] = total.memory;
  return {microseconds(total.time),
          microseconds(self.time),
          cpu.net(),
          self.net[0],
          cpu.allocated,
          cpu.freed,
          cpu.peak,
          device.net(),
          self.net[1],
          device.allocated,
          device.freed,
          device.peak};
}

replay::analyses::Rows& rows_of_device(replay::analyses::DeviceRows& rows, const State& state,
                                       c10_mem::Device device) {
  const Id id = state.dictionary().id_of(device);
  if (!state.analyses.rows.has_rows_of(id) || !rows.has_rows_of(id)) {
    throw Error("the trace has no rows for " + device.str() +
                " alone: an earlier opmem summed its accelerators, or there are over 64 of them");
  }
  return rows.separate(id);
}

Rows key_averages(const detail::ReportData& data, const GroupBy& group_by) {
  if (group_by.group_by_stack_n < 0) {
    throw std::invalid_argument("group_by_stack_n cannot be negative");
  }
  const State& state = data.state;
  std::vector<Group> groups;
  const std::vector<std::size_t> group_of = assign_groups(state, group_by, groups);
  if (group_by.device) {
    replay::analyses::DeviceRows copy = state.analyses.rows;
    sum_groups(state, rows_of_device(copy, state, *group_by.device), group_of, groups);
  } else {
    sum_groups(state, state.analyses.rows, group_of, groups);
  }
  std::rotate(groups.begin(), groups.begin() + 1, groups.end());  // "[memory]" goes last.

  Rows rows;
  for (const Group& group : groups) {
    if (group.calls != 0) rows.push_back(row_of(state, group, group_by));
  }
  for (const c10_mem::Device device : devices(state)) {
    if (!device.is_cpu() && group_by.device.value_or(device) != device) continue;
    rows.footer.peaks.push_back(
        {device, DeviceState(state, device).peak_bytes(), planned_at_peak(state, device)});
  }
  rows.footer.virtual_gpu = state.process.note(detail::kVirtualGpuNote);
  return rows;
}

}  // namespace report
}  // namespace opmem
