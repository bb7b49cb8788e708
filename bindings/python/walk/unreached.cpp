#include "unreached.h"

#include <opmem/detail/walks.h>

#include <algorithm>

namespace opmem::walk {
namespace {

constexpr int kNativeCost = 2 * kLibraryCost;
constexpr int kGarbageCost = 3 * kLibraryCost;

using Marks = std::vector<bool>;

Root bare_native_root(HolderId id) {
  return {id, adapter::kNativePath, kNativeCost + 2 * kOpaqueCost - 1, adapter::kFromNativeCode};
}

// Moves all that `start` leads to out of `open`, and calls `leave` for each, deepest first.
template <class Leave>
void take_reached(const Holders& holders, HolderId start, Marks& open, Leave leave) {
  if (!open[start]) return;
  open[start] = false;
  std::vector<std::pair<HolderId, std::size_t>> stack = {{start, 0}};
  while (!stack.empty()) {
    auto& [id, taken] = stack.back();
    const auto edges = holders.edges_from(id);
    if (taken == edges.size()) {
      leave(id);
      stack.pop_back();
    } else if (const HolderId to = edges[taken++].to; open[to]) {
      open[to] = false;
      stack.emplace_back(to, 0);
    }
  }
}

// Whether one of `alive` keeps it by a reference that the collector cannot see.
bool is_pinned(const Holders& holders, HolderId id, const Marks& alive) {
  if (holders[id].is_native() || !holders.has_owner_hidden_from_collector(id)) return false;
  bool pinned = false;
  holders.for_each_referrer(id, [&](HolderId from, Link link) {
    if (link != Link::kWrapper) {
      pinned |= link != Link::kPython && alive[from];
      return;
    }
    holders.for_each_referrer(
        from, [&](HolderId user, Link how) { pinned |= how != Link::kWrapped && alive[user]; });
  });
  return pinned;
}

// The objects that survive any number of collections. Empty if that takes too long to compute.
Marks never_collected(const Holders& holders, Marks alive) {
  constexpr int kMostCollections = 8;
  for (int round = 0; round < kMostCollections; ++round) {
    Marks open = alive;
    Marks kept(alive.size());
    for (HolderId id = 1; id < holders.size(); ++id) {
      if (open[id] && is_pinned(holders, id, alive))
        take_reached(holders, id, open, [&](HolderId each) { kept[each] = true; });
    }
    if (kept == alive) return alive;
    alive = std::move(kept);
  }
  return Marks(alive.size());
}

// Ranks objects for naming a cycle: the program's own classes first, then its functions, and dicts
// and cells last.
int interest_in(const ObjectGraph::Object& object) {
  if (object.is_native()) return 0;
  if (PyExceptionInstance_Check(object.python())) return 5;
  if (PyType_HasFeature(Py_TYPE(object.python()), Py_TPFLAGS_HEAPTYPE))
    return object.kind == ObjectGraph::Kind::kContainer ? 4 : 3;
  return PyFunction_Check(object.python()) ? 2 : 1;
}

// The cycles around an object that nothing outside them refers to.
std::vector<HolderId> cycles_around(const Holders& holders, HolderId start, const Marks& open,
                                    std::map<HolderId, const Holders::Edge*>& came_by) {
  std::vector<HolderId> members = {start};
  came_by = {{start, nullptr}};
  for (std::size_t i = 0; i < members.size(); ++i) {
    holders.for_each_referrer(members[i], [&](HolderId from, Link /*link*/) {
      if (open[from] && came_by.emplace(from, nullptr).second) members.push_back(from);
    });
  }
  return members;
}

// The spelled steps of the shortest way from an object back to itself.
std::vector<std::string> way_around(const Holders& holders, HolderId start,
                                    std::map<HolderId, const Holders::Edge*>& came_by) {
  std::vector<HolderId> queue = {start};
  for (std::size_t i = 0; i < queue.size() && came_by[start] == nullptr; ++i) {
    for (const Holders::Edge& edge : holders.edges_from(queue[i])) {
      const auto member = came_by.find(edge.to);
      if (member == came_by.end() || member->second != nullptr) continue;
      // A tensor and its Python object are one thing.
      const Holders::Edge* const last = came_by[queue[i]];
      if (edge.link == Link::kWrapper && last != nullptr && last->link == Link::kWrapped) continue;
      member->second = &edge;
      queue.push_back(edge.to);
    }
  }
  std::vector<const Holders::Edge*> edges;
  for (const Holders::Edge* edge = came_by[start]; edge != nullptr;
       edge = edge->from == start ? nullptr : came_by[edge->from]) {
    edges.push_back(edge);
  }
  std::vector<std::string> steps;
  Reading reading = Reading::kItems;
  for (auto edge = edges.rbegin(); edge != edges.rend(); ++edge) {
    const Step step = as_read((*edge)->step, reading);
    reading = step.reading;
    if (step.kind != Step::Kind::kSilent) steps.push_back(spelled(step));
  }
  return steps;
}

Root root_of_cycle(const Holders& holders, HolderId member, const Marks& open, bool is_hidden) {
  constexpr std::size_t kLongestInPath = 2;
  constexpr std::size_t kLongestShown = 12;
  std::map<HolderId, const Holders::Edge*> came_by;
  const std::vector<HolderId> members = cycles_around(holders, member, open, came_by);
  const HolderId best = *std::max_element(members.begin(), members.end(), [&](auto a, auto b) {
    return interest_in(holders[a]) < interest_in(holders[b]);
  });
  if (holders[best].is_native()) return bare_native_root(best);
  const std::vector<std::string> steps = way_around(holders, best, came_by);
  const std::string name = '<' + class_name(holders[best].python()) + '>';
  std::string cycle = name;
  for (std::size_t i = 0; i < std::min(steps.size(), kLongestShown); ++i) cycle += steps[i];
  if (steps.size() > kLongestShown) cycle += "...";
  const bool shows_cycle =
      steps.size() <= kLongestInPath && !is_hidden && cycle.find('[') == std::string::npos;
  return {.holder = best,
          .text = (is_hidden ? "cycle: " : "garbage: ") + (shows_cycle ? cycle : name),
          .cost = kGarbageCost,
          .flags = is_hidden ? adapter::kFromHiddenCycle : adapter::kFromGarbage,
          .cycle = steps.empty() ? "" : cycle};
}

// In reverse order of leaving, the first object that is still open has nothing open above it.
void add_cycle_roots(const Holders& holders, Marks open, bool is_hidden, std::vector<Root>& roots) {
  std::vector<HolderId> order;
  Marks unvisited = open;
  for (HolderId id = 1; id < holders.size(); ++id)
    take_reached(holders, id, unvisited, [&](HolderId each) { order.push_back(each); });
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    if (!open[*id]) continue;
    roots.push_back(root_of_cycle(holders, *id, open, is_hidden));
    take_reached(holders, *id, open, [](HolderId /*each*/) {});
  }
}

}  // namespace

std::vector<Root> native_roots(const Holders& holders, const Routes& routes) {
  using Kind = ObjectGraph::Kind;
  std::vector<Root> roots;
  for (HolderId id = 1; id < holders.size(); ++id) {
    const Kind kind = holders[id].kind;
    // Python's own stack has references that no one can see, but torch's counts are exact.
    const bool is_counted = kind == Kind::kTensor || kind == Kind::kStorage;
    if ((routes.reaches(id) && !is_counted) || !holders.has_unseen_owner(id)) continue;
    if (kind != Kind::kContainer) {
      roots.push_back(bare_native_root(id));
      continue;
    }
    roots.push_back({id, "native: <" + class_name(holders[id].python()) + '>', kNativeCost,
                     adapter::kFromNativeCode});
  }
  return roots;
}

std::vector<Root> cycle_roots(const Holders& holders, const Routes& routes) {
  Marks unreached(holders.size());
  for (HolderId id = 1; id < holders.size(); ++id) unreached[id] = !routes.reaches(id);
  const Marks hidden = never_collected(holders, unreached);
  for (HolderId id = 1; id < holders.size(); ++id) unreached[id] = unreached[id] && !hidden[id];
  std::vector<Root> roots;
  add_cycle_roots(holders, hidden, true, roots);
  add_cycle_roots(holders, unreached, false, roots);
  return roots;
}

}  // namespace opmem::walk
