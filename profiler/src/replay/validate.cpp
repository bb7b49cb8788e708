#include "replay/validate.h"

namespace opmem::replay {
namespace {

template <class Range, class Test>
bool all(const Range& range, Test test) {
  return std::all_of(range.begin(), range.end(), test);
}

bool is_device(std::int32_t index) {
  return index >= -1 && index < c10_mem::Device::kMaxCudaDevices;
}

class Validator {
 public:
  explicit Validator(const State& state) : state_(state), names_(state.dictionary) {}

  bool run() const { return dictionary() && tree() && calls() && streams() && memory(); }

 private:
  bool text(Id id) const { return id < names_.texts.size(); }
  bool place(const Place& at) const { return at.stack < names_.stacks.size() && text(at.module); }
  bool origin(Id id) const { return id < state_.origins.size(); }
  bool block(const Block& b) const {
    return b.last_use_stack < names_.stacks.size() && origin(b.origin) && text(b.name) &&
           text(b.module) && b.tensor < names_.tensors.size() &&
           static_cast<std::size_t>(b.role) < detail::kRoles;
  }

  bool dictionary() const {
    for (Id id = 1; id < names_.stacks.size(); ++id) {
      const Stack& stack = names_.stacks[id];
      if (stack.caller >= id || stack.frame >= names_.frames.size()) return false;
    }
    return all(names_.frames.values(), [&](auto& f) { return text(f.file) && text(f.function); }) &&
           all(names_.sites.values(),
               [&](auto& s) {
                 return text(s.name) && text(s.shapes) && s.location < names_.frames.size();
               }) &&
           all(names_.tags.values(),
               [&](auto& t) { return text(t.path) && t.role_code <= detail::kRoles; }) &&
           all(names_.tensors.values(), [&](auto& t) { return text(t.dtype) && text(t.shape); });
  }

  bool tree() const {
    const CallTree& tree = state_.tree;
    for (Id id = 1; id < tree.keys.size(); ++id) {
      const NodeKey& key = tree.keys[id];
      if (key.parent >= id || key.site == 0 || key.site >= names_.sites.size()) return false;
      if (!place(key.place)) return false;
    }
    return tree.nodes.size() == tree.keys.size() &&
           state_.live_by_origin.size() == state_.origins.size() &&
           state_.freed_by_origin.size() == state_.origins.size() &&
           all(state_.origins.values(), [&](const Origin& o) {
             return o.node < tree.nodes.size() && place(o.place) && o.tag < names_.tags.size() &&
                    is_device(o.device) && o.source_code < trace::kSources;
           });
  }

  // Each entry is free, pending, or held exactly as often as it says.
  bool calls() const {
    const std::vector<Call>& calls = state_.calls;
    if (calls.empty() || calls[0].id != 0 || calls[0].node != 0 || calls[0].children != 0) {
      return false;
    }
    std::vector<std::uint32_t> holds(calls.size());
    std::vector<std::uint32_t> claims(calls.size());
    const auto hold = [&](Id id) { return id == 0 || (id < calls.size() && ++holds[id] != 0); };
    const auto claim = [&](Id id) { return id != 0 && id < calls.size() && ++claims[id] == 1; };

    for (Id id = 1; id < calls.size(); ++id) {
      const Call& call = calls[id];
      if (call.id == 0) continue;
      if (call.node == 0 || call.node >= state_.tree.nodes.size()) return false;
      if (call.id > state_.last_call_id || call.parent >= calls.size()) return false;
      if (calls[call.parent].id >= call.id || (call.holds != 0 && !hold(call.parent))) return false;
      if (call.pending == 0) continue;
      if (call.holds == 0 || !claim(call.pending)) return false;
      if (calls[call.pending].parent != id || calls[call.pending].id == 0) return false;
    }
    const bool listed =
        all(state_.free_calls, [&](Id id) { return claim(id) && calls[id].id == 0; }) &&
        all(state_.captures,
            [&](auto& entry) { return hold(entry.second.call) && place(entry.second.place); }) &&
        all(state_.streams, [&](const Stream& stream) {
          return all(stream.open,
                     [&](auto& o) { return (o.guest || o.call != 0) && hold(o.call); });
        });
    for (Id id = 1; listed && id < calls.size(); ++id) {
      if (holds[id] != calls[id].holds || (holds[id] == 0) != (claims[id] == 1)) return false;
    }
    return listed && state_.last_call_id >> 62 == 0;
  }

  bool meaning(const Meaning& meaning) const {
    const std::array<Id, trace::kDefinitionTypes> sizes = {
        names_.texts.size(), names_.sites.size(),  0, names_.frames.size(), names_.stacks.size(),
        names_.tags.size(),  names_.tensors.size()};
    const auto type = static_cast<std::size_t>(meaning.type);
    return type < sizes.size() && meaning.id < sizes[type];
  }

  bool streams() const {
    return all(state_.links,
               [&](auto& links) { return all(links, [&](auto& l) { return place(l.second); }); }) &&
           all(state_.streams, [&](const Stream& stream) {
             return place(stream.place) && stream.tag < names_.tags.size() &&
                    all(stream.ids.meanings, [&](auto& m) { return meaning(m); }) &&
                    all(stream.open, [&](auto& open) { return place(open.charged); });
           });
  }

  bool device(const DeviceState& d) const {
    return origin(d.peak.origin) && d.curve.shift < 63 &&
           d.recent_frees.size() == DeviceState::kRecentFrees &&
           all(d.blocks, [&](auto& entry) { return block(entry.second); }) &&
           all(d.heap_ranges, [](auto& range) { return range.first < range.second.end; }) &&
           all(d.freed_since_peak, [&](auto& placed) { return block(placed.block); });
  }

  bool memory() const {
    const Steps& steps = state_.steps;
    return steps.spacing > 0 && steps.spacing <= std::max<std::int64_t>(steps.count, 1) &&
           steps.count >> 60 == 0 &&
           all(steps.marks,
               [&](auto& mark) {
                 return all(mark.live, [&](auto& live) { return origin(live.first); });
               }) &&
           all(state_.devices, [&](auto& d) { return is_device(d.first) && device(d.second); }) &&
           all(state_.failures, [&](const Failure& failure) {
             return origin(failure.moment.origin) &&
                    all(failure.held, [&](auto& holding) { return block(holding.block); });
           });
  }

  const State& state_;
  const Dictionary& names_;
};

}  // namespace

bool is_consistent(const State& state) { return Validator(state).run(); }

}  // namespace opmem::replay
