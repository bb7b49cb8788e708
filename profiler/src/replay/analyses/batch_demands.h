// What each batch takes from a device's pools, so that one which fails can be compared with one
// that finished. A batch ends with a step, or where a forward pass follows a backward one.
#pragma once

#include <algorithm>
#include <utility>

#include "replay/resolve/events.h"

namespace opmem::replay::analyses {

struct BatchDemand {
  struct Site {
    Id origin = 0;
    std::int64_t largest = 0;  // Of its blocks.
    std::int64_t level = 0;    // The most that `own` was just after one of them.

    void fields(auto& field) {
      field(1, origin, kOrigins);
      field(2, largest);
      field(3, level);
    }
  };

  std::uint64_t after = 0;  // Its own blocks have later tickets. With 0, they include the setup's.
  std::int64_t own = 0;     // The live bytes of those blocks,
  std::int64_t own_peak = 0;    // and their most outside the optimizer, which has no batch size.
  std::int64_t pools_peak = 0;  // With older blocks too.
  bool has_backward = false;
  std::vector<Site> sites = {};

  void fields(auto& field) {
    field(1, after);
    field(2, own);
    field(3, own_peak);
    field(4, pools_peak);
    field(5, has_backward);
    field(6, sites);
  }
};

struct DeviceDemands {
  BatchDemand current;
  BatchDemand largest;  // Of those that finished. It has no sites if none did.
  bool has_backward = false;
  bool has_update = false;  // A step of an optimizer's or the user's has ended.

  void fields(auto& field) {
    field(1, current);
    field(2, largest);
    field(3, has_backward);
    field(4, has_update);
  }
};

struct BatchDemands {
  ById<DeviceDemands> devices;
  /// By origin: its place in its device's current `sites`, if the site there names it.
  ById<std::size_t> places;
  std::uint64_t last_ticket = 0;

  void on(const BlockBorn& event) {
    if (event.block.has(Block::kPooled)) add(event);
  }
  void on(const BlockDied& event) {
    if (!event.block.has(Block::kPooled)) return;
    BatchDemand& batch = devices[event.device].current;
    if (event.block.ticket > batch.after) batch.own -= event.block.size;
  }
  void on(const SetupEnded& /*event*/) {
    for (DeviceDemands& device : devices.values) device.current = {.after = last_ticket};
  }
  void on(const StepEnded& event) {
    for (DeviceDemands& device : devices.values) {
      device.has_update = device.has_update || !event.is_call;
      end_batch(device);
    }
  }

  void fields(auto& field) {
    field(1, devices);
    field(2, places, kOrigins);
    field(3, last_ticket);
  }

 private:
  [[gnu::noinline]] void add(const BlockBorn& event) {
    DeviceDemands& device = devices[event.device];
    BatchDemand& batch = device.current;
    const Phase phase = event.phase();
    if (batch.has_backward && event.pass == Pass::kForward && phase == Phase::kForward)
      end_batch(device);
    if (phase == Phase::kBackward) batch.has_backward = device.has_backward = true;
    last_ticket = event.ticket;
    batch.own += event.block.size;
    if (phase != Phase::kOptimizer) batch.own_peak = std::max(batch.own_peak, batch.own);
    batch.pools_peak = std::max(batch.pools_peak, event.ledger.pools_in_use);

    std::size_t& place = places[event.block.origin];
    if (place >= batch.sites.size() || batch.sites[place].origin != event.block.origin) {
      place = batch.sites.size();
      batch.sites.push_back({.origin = event.block.origin});
    }
    BatchDemand::Site& site = batch.sites[place];
    site.largest = std::max(site.largest, event.block.requested);
    site.level = std::max(site.level, batch.own);
  }

  [[gnu::noinline]] void end_batch(DeviceDemands& device) const {
    BatchDemand ended = std::exchange(device.current, {.after = last_ticket});
    if (ended.own_peak > (device.largest.after == 0 ? 0 : device.largest.own_peak))
      device.largest = std::move(ended);
  }
};

}  // namespace opmem::replay::analyses
