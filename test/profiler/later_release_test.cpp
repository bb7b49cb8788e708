// Traces as a later opmem may write them. The words follow profiler/src/trace/README.md.
#include <protozero/pbf_writer.hpp>

#include "query/report_data.h"
#include "replay/checkpoint.h"
#include "replay/replay.h"
#include "trace_bytes.h"

namespace {

using Words = std::vector<std::uint64_t>;

class HandWritten {
 public:
  HandWritten& plain(std::uint64_t kind, std::uint64_t argument, const Words& payload = {}) {
    words.push_back(kind | std::min<std::uint64_t>(payload.size(), 15) << 8 | argument << 32);
    if (payload.size() >= 15) words.push_back(payload.size());
    words.insert(words.end(), payload.begin(), payload.end());
    return *this;
  }
  HandWritten& ticketed(std::uint64_t kind, const Words& payload = {}) {
    return plain(kind, ++ticket_, payload);
  }
  HandWritten& alloc(std::uint64_t address, std::uint64_t extent) {
    return ticketed(128, {address, extent});
  }

  opmem::Report load(const std::string& checkpoint = "") {
    ticketed(145);
    write_trace(folder_ / "later.opmem", words, checkpoint);
    return opmem::load(folder_ / "later.opmem");
  }

  Words words;

 private:
  TemporaryFolder folder_;
  std::uint64_t ticket_ = 0;
};

// Protocol Buffers merges a message that comes twice, so this adds a field inside the ones named.
std::string with_field(std::string checkpoint, const std::vector<int>& outer, int field) {
  std::string added;
  protozero::pbf_writer(added).add_string(field, "from a later release");
  for (auto number = outer.rbegin(); number != outer.rend(); ++number) {
    std::string around;
    protozero::pbf_writer(around).add_message(*number, added);
    added = around;
  }
  return checkpoint.append(added);
}

}  // namespace

TEST_CASE("a record of an unknown kind is skipped, with a warning unless it is harmless") {
  const bool harmless = GENERATE(true, false);
  const std::uint64_t kind = harmless ? 64 + 60 : 60;
  HandWritten trace;
  trace.alloc(0x1000, 100).plain(kind, 7, {1, 2, 3}).ticketed(128 + kind, Words(40, 129));
  const opmem::Report report = trace.alloc(0x2000, 20).ticketed(129, {0x1000, 0}).load();
  CHECK(report.totals().peak == 120);
  CHECK(report.live().bytes == 20);
  CHECK(warning_kinds(report) == (harmless ? Texts{} : Texts{"unknown_record"}));
}

TEST_CASE("further words, flags, labels and definitions change no figure") {
  HandWritten trace;
  trace.plain(2, 0, {99});  // A definition of type 99, which takes id 1.
  trace.plain(2, 0, {1 | 2 << 8, 'o' | 'p' << 8, 0xFFFF}).plain(4, 2, {5}).plain(6, 1);
  trace.ticketed(128, {0x1000, 100 | 32ULL << 56, 90, 0xFFFF});
  const opmem::Report report = trace.ticketed(131, {0x1000, 40ULL << 56, 1}).plain(5, 0).load();
  CHECK(row(report, "op").cpu_memory_allocated == 100);
  CHECK(report.live().blocks.at(0).requested == 90);
  CHECK(warning_kinds(report).empty());
}

TEST_CASE("an unknown role reads as other, and an unknown source is left out, with a warning") {
  HandWritten trace;
  trace.alloc(0x1000, 100).ticketed(131, {0x1000, 1ULL << 56, 50}).alloc(0x2000, 7 | 3ULL << 62);
  const opmem::Report report = trace.load();
  CHECK(report.live().by("role") == opmem::Breakdown{{"other", 100}});
  CHECK(warning_kinds(report) == Texts{"unknown_record"});
}

TEST_CASE("a checkpoint's unknown field is skipped, with a warning unless it is harmless") {
  const std::vector<int> outer =
      GENERATE(std::vector<int>{}, std::vector<int>{4}, std::vector<int>{2, 1});
  const int field = GENERATE(60, 160);
  HandWritten before;
  const opmem::Report first = before.alloc(0x1000, 100).alloc(0x2000, 20).load();
  opmem::trace::Snapshot start = first.data().trace;
  start.ticket_limit = 2;
  opmem::replay::State state;
  opmem::replay::advance(state, start);

  HandWritten after;
  after.alloc(0x1000, 1).alloc(0x2000, 20);  // The checkpoint stands for the first of these.
  const opmem::Report report = after.load(with_field(save_checkpoint(state), outer, field));
  CHECK(report.totals().peak == 120);
  CHECK(report.live().blocks.size() == 2);
  CHECK(warning_kinds(report) == (field >= 100 ? Texts{} : Texts{"unknown_record"}));
}
