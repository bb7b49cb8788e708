// How each origin's count of live blocks has risen: all that shows a leak in a program with no
// steps. Its clock is the number of allocations.
#pragma once

#include "replay/resolve/events.h"

namespace opmem::replay::analyses {

struct Gains {
  struct Site {
    std::int64_t blocks = 0;
    std::int64_t bytes = 0;
    std::int64_t births = 0;
    std::int64_t began = 0;  // The clock at its first block.
    // As of the allocation that gave it the most blocks.
    std::int64_t most_blocks = 0;
    std::int64_t bytes_at_most = 0;
    std::int64_t births_at_most = 0;
    std::int64_t clock_at_most = 0;
    // When it last had less than half of its most, and what that most was.
    std::int64_t fell = 0;
    std::int64_t fell_from = 0;

    void fields(auto& field) {
      field(1, blocks);
      field(2, bytes);
      field(3, births);
      field(4, began);
      field(5, most_blocks);
      field(6, bytes_at_most);
      field(7, births_at_most);
      field(8, clock_at_most);
      field(9, fell);
      field(10, fell_from);
    }
  };

  ById<Site> sites;  // By origin.
  std::int64_t clock = 0;
  std::int64_t setup_end = 0;
  std::int64_t last_step = 0;
  bool is_off = false;  // The user or an optimizer has marked a step.

  void on(const BlockBorn& event) {
    if (is_off) return;
    Site& site = sites[event.block.origin];
    ++clock;
    if (site.births++ == 0) site.began = clock;
    site.bytes += event.block.size;
    if (++site.blocks <= site.most_blocks) return;
    site.most_blocks = site.blocks;
    site.bytes_at_most = site.bytes;
    site.births_at_most = site.births;
    site.clock_at_most = clock;
  }
  void on(const BlockDied& event) { remove(event.block, true); }
  void on(const BytesTaken& event) { remove(event.block, event.was_all_of_it); }
  void on(const SetupEnded& /*event*/) { setup_end = clock; }
  void on(const StepEnded& event) {
    last_step = clock;
    if (event.is_call) return;
    is_off = true;
    sites = {};
  }

  void fields(auto& field) {
    field(1, sites, kOrigins);
    field(2, clock);
    field(3, setup_end);
    field(4, last_step);
    field(5, is_off);
  }

 private:
  void remove(const Block& block, bool whole) {
    if (is_off) return;
    Site& site = sites[block.origin];
    site.bytes -= block.size;
    if (!whole || --site.blocks * 2 >= site.most_blocks) return;
    site.fell = clock;
    site.fell_from = site.most_blocks;
  }
};

}  // namespace opmem::replay::analyses
