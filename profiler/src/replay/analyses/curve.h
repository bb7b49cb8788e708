// Live bytes by role over a whole run, in bounded space. Each span of time keeps its true high.
#pragma once

#include "replay/analyses/by_role.h"
#include "replay/resolve/events.h"

namespace opmem::replay::analyses {

struct Curve {
  static constexpr std::size_t kMaxSpans = 1024;

  /// Like a ledger, it leaves out the older blocks that have been found.
  struct Point {
    std::int64_t time = 0;
    std::int64_t bytes = 0;
    ByRole roles;
    std::int64_t reserved = 0;  // By pools.
    // Those of the latest allocation. An older checkpoint has no step, which counts from 1.
    std::int64_t step = 0;
    Phase phase = Phase::kSetup;

    void fields(auto& field) {
      field(1, time);
      field(2, bytes);
      field(3, roles);
      field(100, reserved);
      field(101, step);
      field(102, phase);
    }
  };

  struct Span {
    Point high;
    Point last;  // Filled in when the next span begins.

    void fields(auto& field) {
      field(1, high);
      field(2, last);
    }
  };

  struct Device {
    std::vector<Span> spans;   // Only those in which something happened.
    std::uint32_t shift = 12;  // A span lasts 2^shift nanoseconds.
    Point now;
    ByRole found;

    void move_to(std::int64_t time) {
      if (spans.empty() || time >> shift > now.time >> shift) begin_span(time);
      now.time = time;
    }

    void change(Role role, std::int64_t bytes) {
      now.bytes += bytes;
      now.roles[role] += bytes;
      if (bytes > 0 && now.bytes > spans.back().high.bytes) spans.back().high = now;
    }

    void fields(auto& field) {
      field(1, spans);
      field(2, shift);
      field(3, now);
      field(4, found);
    }

   private:
    [[gnu::noinline]] void begin_span(std::int64_t time);
    void coarsen();
  };

  ById<Device> devices;

  void on(const BlockBorn& event) {
    Device& device = at(event);
    device.now.step = event.step + 1;
    device.now.phase = event.phase();
    device.change(event.block.role, event.block.size);
  }
  void on(const BlockDied& event) { at(event).change(event.block.role, -event.block.size); }
  void on(const BytesTaken& event) { at(event).change(event.block.role, -event.block.size); }
  void on(const SetupEnded& /*event*/) {
    for_each_point([](Point& point) { point.phase = Phase::kSetup; });
  }
  void on(const StepEnded& event) {
    if (!event.restarts) return;
    for_each_point([](Point& point) { point.step = std::min<std::int64_t>(point.step, 1); });
  }
  void on(const BlockFound& event) {
    devices[event.device].found[event.block.role] += event.block.size;
  }
  void on(const BlockLabelled& event) {
    const Block& block = event.block;
    if (block.has(Block::kNested) && !block.has(Block::kMapping)) return;
    Device& device = devices[event.device];
    ByRole& roles = block.is_preexisting() ? device.found : device.now.roles;
    roles[event.role_before] -= block.size;
    roles[block.role] += block.size;
  }

  // A mapping has no role but those of its weights.
  void on(const NestedChanged& event) {
    if (event.born || !event.block.has(Block::kMapping)) return;
    ByRole& roles = devices[event.device].now.roles;
    roles[event.block.role] -= event.block.size;
    roles[Role::kOther] += event.block.size;
  }

  bool is_valid() const;
  void fields(auto& field) { field(1, devices); }

 private:
  Device& at(const BlockChange& event) {
    Device& device = devices[event.device];
    device.move_to(event.time);
    device.now.reserved = event.ledger.reserved();
    return device;
  }
  [[gnu::noinline]] void for_each_point(void (*change)(Point&));
};

}  // namespace opmem::replay::analyses
