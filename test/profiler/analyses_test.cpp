// Each analysis alone, from events made by hand.
#include "profiling.h"
#include "replay/state.h"

namespace {

namespace replay = opmem::replay;

// Tells one analysis of blocks on the CPU, and keeps the sums that the events carry.
template <class Analysis>
class Script {
 public:
  replay::Block born(std::int64_t size, replay::Id origin = 0, replay::Pass pass = {}) {
    const replay::Block block{.size = size, .ticket = ticket_ + 1, .origin = origin};
    ledger_.live += size;
    tell(replay::BlockBorn{change(block), pass, 0, steps_});
    return block;
  }
  void died(const replay::Block& block) {
    ledger_.live -= block.size;
    tell(replay::BlockDied{change(block), 0, true});
  }
  void step() { tell(replay::StepEnded{++steps_, false, true, time}); }

  replay::Id begin() {
    calls_.tree.nodes.push_back({.name = static_cast<replay::Id>(calls_.entries.size())});
    const auto index = static_cast<replay::Id>(calls_.entries.size());
    calls_.entries.push_back({.id = index, .node = index, .parent = open_, .start = time});
    tell(replay::CallBegan{{calls_, open_ = index}});
    return index;
  }
  void end() {
    tell(replay::CallEnded{{calls_, open_}, time});
    tell(replay::CallClosed{{calls_, open_}});
    open_ = calls_[open_].parent;
  }
  void tell(const auto& event) { replay::tell(analysis, event); }

  Analysis analysis;
  std::int64_t time = 0;

 private:
  replay::BlockChange change(const replay::Block& block) {
    return {replay::kCpu, block.ticket, block, ledger_, ++ticket_, time, {calls_, open_}};
  }

  replay::Calls calls_;
  replay::Id open_ = 0;
  replay::Ledger ledger_;
  std::uint64_t ticket_ = 0;
  std::int64_t steps_ = 0;
};

}  // namespace

TEST_CASE("rows charge a block to each open call, and its own share to the innermost") {
  Script<replay::analyses::Rows> script;
  const replay::Id outer = script.begin();
  const replay::Id inner = script.begin();
  const replay::Block block = script.born(100);
  script.time = 30;
  script.end();
  script.died(block);
  script.time = 50;
  script.end();
  const auto& nodes = script.analysis.nodes.values;
  CHECK(nodes[inner].total.memory[0].net() == 100);
  CHECK(nodes[outer].total.memory[0].peak == 100);
  CHECK(nodes[outer].self.net[0] == -100);
  CHECK(nodes[outer].self.time == 20);
}

TEST_CASE("totals count what came and what went") {
  Script<replay::analyses::Totals> script;
  script.died(script.born(100));
  script.born(20);
  const auto [allocated, freed, allocations, frees] = script.analysis.devices[replay::kCpu];
  CHECK(std::vector{allocated, freed, allocations, frees} ==
        std::vector<std::int64_t>{120, 100, 2, 1});
}

TEST_CASE("the peak keeps only its own blocks that have gone, and each phase's high") {
  Script<replay::analyses::Peak> script;
  script.died(script.born(70));
  script.tell(replay::SetupEnded{});
  script.died(script.born(100, 0, replay::Pass::kForward));
  script.died(script.born(30, 0, replay::Pass::kInference));
  const auto& [highest, phases] = script.analysis.devices[replay::kCpu];
  CHECK(highest.moment.ledger.live == 100);
  REQUIRE(highest.gone.size() == 1);
  CHECK(highest.gone[0].block.size == 100);
  CHECK(phases.highs == decltype(phases.highs){70, 100, std::nullopt, std::nullopt, 30});
}

TEST_CASE("the curve stays bounded, and keeps a spike's true height") {
  Script<replay::analyses::Curve> script;
  for (int i = 0; i < 10'000; ++i) {
    script.time += 10'000;
    script.died(script.born(i == 1234 ? 999 : 5));
  }
  const auto& spans = script.analysis.devices[replay::kCpu].spans;
  CHECK(spans.size() <= replay::analyses::Curve::kMaxSpans);
  CHECK(std::count_if(spans.begin(), spans.end(),
                      [](auto& span) { return span.high.bytes == 999; }) == 1);
}

TEST_CASE("growth marks each origin's bytes at evenly spaced steps") {
  Script<replay::analyses::Growth> script;
  for (int i = 0; i < 1000; ++i) {
    script.born(10, 1);
    script.died(script.born(500, 2));
    script.step();
  }
  const auto& marks = script.analysis.marks;
  REQUIRE(marks.size() == 1000 / 16);
  CHECK(marks.back().step == 992);
  REQUIRE(marks.back().held.size() == 1);
  CHECK(marks.back().held[0].bytes == 9920);
}

TEST_CASE("system figures set what an import makes resident apart from its tensors") {
  Script<replay::analyses::SystemFigures> script;
  const auto sample = [&](std::int64_t resident, std::int64_t live, bool begins, bool ends) {
    script.tell(replay::SystemSampled{{replay::kCpu, resident, 0, resident, 0, 0, begins, ends},
                                      {.live = live}});
  };
  sample(10, 0, false, false);
  sample(15, 0, true, false);
  sample(715, 100, false, true);
  sample(900, 100, false, false);
  CHECK(script.analysis.devices[replay::kCpu].imports == 600);
  CHECK(script.analysis.devices[replay::kCpu].high == 900);
}
