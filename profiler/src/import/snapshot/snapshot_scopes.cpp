#include "import/snapshot/snapshot_scopes.h"

#include <opmem/detail/adapter.h>

#include <algorithm>
#include <utility>

namespace opmem::imports {

SnapshotScopes::SnapshotScopes(ThreadWriter& out, const MemorySnapshot& snapshot,
                               std::int64_t start)
    : out_(out), snapshot_(snapshot), start_(start) {
  for (const Annotation& each : snapshot_.annotations) {
    const Scope scope = scope_named(snapshot_.texts[each.name], true);
    has_optimizer_ranges_ |= scope.kind == ScopeKind::kOptimizer;
  }
  for (const DeviceDump& dump : snapshot_.devices) survey(dump);
}

// Older files have no ranges. An optimizer that allocates only in its first step shows no others.
void SnapshotScopes::survey(const DeviceDump& dump) {
  int visits = 0;
  bool was_inside = false;
  for (const std::uint32_t id : dump.trace) {
    const Entry& entry = snapshot_.entries[id];
    if (entry.action != Entry::Action::kAlloc) continue;
    const Known& at = known(entry.stack);
    has_ops_ |= at.op != 0;
    steps_by_frames_ |= at.in_optimizer && !was_inside && ++visits == 2;
    was_inside = at.in_optimizer;
  }
}

// Without C++ frames backward cannot be told from forward, so nothing gets a phase.
Scope SnapshotScopes::scope_of(std::string_view name) const {
  const Scope scope = scope_named(name, true);
  return has_ops_ ? scope : Scope{scope.name};
}

const SnapshotScopes::Known& SnapshotScopes::known(std::uint32_t stack) {
  if (stack >= known_.size()) known_.resize(stack + 1);
  if (known_[stack]) return *known_[stack];
  const Texts& texts = snapshot_.texts;
  const Stack whole = snapshot_.stacks.at(stack);
  Known made{.in_module = whole.in_module, .in_optimizer = whole.in_optimizer};
  for (auto frame = whole.frames.rbegin(); frame != whole.frames.rend(); ++frame) {
    made.stack = out_.stack(made.stack, texts[frame->file], texts[frame->function], frame->line);
    if (made.stack == 0) break;
  }
  if (whole.op != 0) made.op = out_.site(scope_named(texts[whole.op], false));
  if (whole.backward != 0) made.backward = out_.site({texts[whole.backward], ScopeKind::kBackward});
  return *(known_[stack] = made);
}

void SnapshotScopes::set_clock(std::int64_t time) {
  constexpr std::int64_t kMostMicroseconds = std::int64_t{1} << 50;
  out_.time =
      std::max(out_.time, std::clamp<std::int64_t>(time - start_, 0, kMostMicroseconds) * 1000);
}

// An event in the same microsecond as a range's beginning or end is taken to be inside it.
void SnapshotScopes::advance_to(std::int64_t time) {
  for (; next_annotation_ < snapshot_.annotations.size(); ++next_annotation_) {
    const Annotation& next = snapshot_.annotations[next_annotation_];
    if (next.time > time || (next.time == time && !next.begins)) break;
    write(next);
  }
  set_clock(time);
}

void SnapshotScopes::write(const Annotation& annotation) {
  set_clock(annotation.time);
  const std::string_view name = snapshot_.texts[annotation.name];
  if (annotation.begins) {
    if (ranges_.size() == TraceBuilder::kMaxDepth) return;
    out_.move_to(0);
    ranges_.push_back({annotation.name, out_.begin(out_.site(scope_of(name)))});
    return;
  }
  const auto is_same = [&](const OpenRange& open) { return open.name == annotation.name; };
  const auto open = std::find_if(ranges_.rbegin(), ranges_.rend(), is_same);
  if (open != ranges_.rend()) {
    out_.end(open->serial);
    ranges_.erase(std::prev(open.base()));
  }
  // A wrapper may step another optimizer inside its own step.
  const Scope scope = scope_named(name, true);
  const auto is_alike = [&](const OpenRange& outer) {
    return scope_named(snapshot_.texts[outer.name], true).kind == ScopeKind::kOptimizer;
  };
  if (annotation.time < start_ || (scope.kind == ScopeKind::kOptimizer &&
                                   std::any_of(ranges_.begin(), ranges_.end(), is_alike))) {
    return;
  }
  has_steps_ |= out_.end_step(scope);
}

void SnapshotScopes::finish() {
  follow_optimizer(false);
  while (next_annotation_ < snapshot_.annotations.size()) {
    write(snapshot_.annotations[next_annotation_++]);
  }
}

void SnapshotScopes::follow_optimizer(bool is_inside) {
  if (has_optimizer_ranges_ || is_inside == optimizer_.has_value()) return;
  if (is_inside) {
    out_.move_to(0);
    optimizer_ = out_.begin(
        out_.site({"Optimizer.step", has_ops_ ? ScopeKind::kOptimizer : ScopeKind::kUser}));
    return;
  }
  out_.end(*std::exchange(optimizer_, std::nullopt));
  if (steps_by_frames_) has_steps_ |= out_.end_step({"", ScopeKind::kOptimizer});
}

void SnapshotScopes::move_to(std::uint32_t stack) {
  const std::uint32_t id = known(stack).stack;
  has_lines_ |= id != 0;
  out_.move_to(id);
}

void SnapshotScopes::enter(const Entry& entry) {
  const Known at = known(entry.stack);
  follow_optimizer(at.in_optimizer);
  if (at.in_module && !std::exchange(has_run_a_module_, true) && has_ops_) {
    // Everything before this point was setup.
    out_.write<trace::Kind::kPass>(adapter::Pass::kForward);
    out_.write<trace::Kind::kPass>(adapter::Pass::kNone);
  }
  move_to(entry.stack);
  lacks_lines_ |= at.stack == 0;
  out_.tag(snapshot_.texts[entry.label]);
  for (const std::uint32_t site : {at.backward, at.op}) {
    if (site != 0) entered_.push_back(out_.begin(site));
  }
}

void SnapshotScopes::leave() {
  for (; !entered_.empty(); entered_.pop_back()) out_.end(entered_.back());
}

}  // namespace opmem::imports
