// Findings as values, from traces of real programs in test/traces.
#include "findings/advice/advice.h"
#include "findings/growth/leaks.h"
#include "findings/out_of_memory/failures.h"
#include "profiling.h"
#include "query/report_data.h"

namespace {

opmem::Report recorded(const std::string& name) {
  return opmem::load(std::filesystem::path(OPMEM_OLD_TRACES) / "version-2" / (name + ".opmem.gz"));
}

}  // namespace

TEST_CASE("a fix has the parameters that it takes to apply it") {
  namespace report = opmem::report;
  const opmem::Report training = recorded("out-of-memory");
  const report::Advice advice = report::advise(training, c10_mem::Device::cuda(0));
  CHECK(advice.last_step == report::Advice::LastStep::kOutOfMemory);
  REQUIRE(advice.fixes.size() == 3);

  const auto split = std::get<report::advice::SplitBatch>(advice.fixes[0].change);
  CHECK(std::tuple(split.batch, split.parts, split.is_training) == std::tuple(8, 8, true));
  CHECK(advice.fixes[0].caveat.value().kind == report::advice::Caveat::Kind::kNoArguments);

  const auto layers = std::get<report::advice::CheckpointLayers>(advice.fixes[1].change);
  CHECK(layers.patterns == Texts{"GPT.blocks.*"});
  CHECK(layers.is_all());
  CHECK(advice.fixes[1].recomputed_share > 0.0);

  const auto drop = std::get<report::advice::DropTensor>(advice.fixes[2].change);
  CHECK(Texts{drop.line, drop.last_use} == Texts{"/opt/rec/train.py:24", "/opt/rec/train.py:39"});
  CHECK(report::failed_allocations(training.data().state).back().cause.kind ==
        report::Cause::Kind::kLiveMemory);
}

TEST_CASE("a leak and its fix name the same retainer") {
  namespace report = opmem::report;
  const opmem::Report leaking = recorded("leak-past-limit");
  const report::Leak leak = report::leaks(leaking).devices.at(0).leaks.at(0);
  CHECK(leak.path == "leak.py: kept[*]");
  CHECK(leak.retainer.value().why == report::RetainerFacts::Why::kView);

  const report::PredictedFix fix = report::advise(leaking, c10_mem::kCPU).fixes.at(0);
  CHECK(std::get<report::advice::CopyViews>(fix.change).path == leak.path);
  CHECK(fix.keeps_results());
}
