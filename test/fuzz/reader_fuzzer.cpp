// Feeds the reader whole files. Checksums would stop almost any change before it reached the
// replay, so an input's first byte may also ask for the rest to be wrapped, with valid checksums,
// as two streams of records or as a checkpoint, of either format.
#include <c10_mem/caching_allocator.h>
#include <c10_mem/cpu_allocator.h>
#include <c10_mem/detail/heap.h>
#include <c10_mem/memory_reporting_info.h>
#include <opmem/detail/compiled.h>
#include <opmem/opmem.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <thread>

#include "profile/session.h"
#include "query/report_data.h"
#include "replay/checkpoint.h"
#include "replay/replay.h"
#include "trace/file_writer.h"

namespace {

using namespace opmem;
namespace fs = std::filesystem;

constexpr char kRawFile = 0;
constexpr char kRecords = 1;
constexpr char kCheckpoint = 2;
constexpr char kInFormat1 = 2;  // Added to either of those.
constexpr int kModes = 5;
constexpr std::uint64_t kMaxBytes = 8 << 20;

const fs::path& scratch_path() {
  static const fs::path path =
      fs::temp_directory_path() / ("opmem-fuzz-" + std::to_string(getpid()));
  return path;
}

void write_chunk(trace::FileWriter& writer, trace::Word stream, std::string_view bytes) {
  const trace::ChunkRef ref = writer.open_chunk(stream, 0);
  const std::size_t length = std::min(bytes.size() / sizeof(trace::Word), trace::kChunkCapacity);
  bytes.copy(reinterpret_cast<char*>(ref.memory->words.data()), length * sizeof(trace::Word));
  trace::Checksum checksum(*ref.memory);
  checksum.add(ref.memory->words.data(), length);
  ref.memory->publish(length, checksum.value());
}

void call_it_format_1() {
  std::fstream file(scratch_path(), std::ios::binary | std::ios::in | std::ios::out);
  trace::FileHeader header;
  file.read(reinterpret_cast<char*>(&header), sizeof header);
  header.version = 1;
  header.checksum = header.compute_checksum();
  file.seekp(0).write(reinterpret_cast<const char*>(&header), sizeof header);
}

void write_input(char mode, std::string_view bytes) {
  if (mode == kRawFile) {
    std::ofstream(scratch_path(), std::ios::binary) << bytes;
    return;
  }
  if (mode > kCheckpoint) {
    write_input(static_cast<char>(mode - kInFormat1), bytes);
    return call_it_format_1();
  }
  trace::FileWriter writer(scratch_path(), kMaxBytes);
  if (mode == kCheckpoint) {
    writer.write_checkpoint(bytes);
    writer.write_checkpoint(bytes);
  } else if (!bytes.empty()) {  // The first stream's length in words, then both streams.
    const std::size_t split =
        std::min(static_cast<unsigned char>(bytes[0]) * sizeof(trace::Word), bytes.size() - 1);
    write_chunk(writer, 0, bytes.substr(1, split));
    write_chunk(writer, 1, bytes.substr(1 + split));
  }
}

// A heap block, a tensor from inside it, and a planned result.
void use_other_sources() {
  using c10_mem::detail::HeapEvent;
  static std::array<char, 48> arena;
  dispatch(HeapEvent{HeapEvent::Kind::kExecFailed});
  dispatch(HeapEvent{HeapEvent::Kind::kAlloc, arena.data(), arena.size()});
  c10_mem::report_alloc({&arena[16], 16});
  c10_mem::report_alloc({.address = &arena[20], .size = 4, .nested = true});
  c10_mem::report_alloc({&arena[0], 8, {"xpu", 1}});
  c10_mem::report_free_range({&arena[20], 4});
  adapter::set_pass(adapter::Pass::kForward);
  const adapter::Plan plan{"jit(f)",
                           {{{"f.py", "f", 7}}},
                           {{"dot", "jit(f)", 1, {}}},
                           {{8, "f32", {2}}},
                           0,
                           1,
                           {{0, true}},
                           1,
                           4,
                           {}};
  const adapter::Execution execution(plan, {c10_mem::kCPU});
}

// Writes every kind of record.
Report varied_profile() {
  c10_mem::CachingAllocator cache(c10_mem::cpu_allocator(), {.limit = 4 << 20});
  profile::Session profiler(
      profile::checked(
          {.record_shapes = true, .with_stack = true, .with_modules = true, .with_tensors = true}),
      0);
  use_other_sources();
  const Tag tag("tag", {.role = Role::kInput});
  adapter::set_module("Net.0");
  RecordFunction outer("op", {{2, 3}});
  const c10_mem::DataPtr block = cache.allocate(100);
  adapter::link_forward(1);
  adapter::describe({block.get()}, "f32", std::array<std::int64_t, 1>{25});
  adapter::found({&cache, 64}, Role::kParameter, "Net");
  std::thread([&, context = ScopeContext::current()] {
    const ScopeContextGuard guard(context);
    OPMEM_RECORD_OPERATOR("op");
    adapter::link_backward(1);
    adapter::use({block.get()});
    c10_mem::report_out_of_memory({1 << 30});
    cache.allocate(7);
    step();
    outer.end();
  }).join();
  return profiler.stop();
}

// The first chunk of each of these streams of a released trace.
std::vector<std::string> old_chunks(const char* name, const std::vector<trace::Word>& streams) {
  const os::File file = os::File::open(fs::path(OPMEM_OLD_TRACES) / name);
  std::vector<std::string> found(streams.size());
  const auto chunk = std::make_unique<trace::Chunk>();
  const std::span bytes = std::as_writable_bytes(std::span(chunk.get(), 1));
  for (std::uint64_t slot = 0; file.read(trace::slot_offset(slot), bytes) == bytes.size(); ++slot) {
    const auto stream = std::find(streams.begin(), streams.end(), chunk->stream);
    if (stream == streams.end() || chunk->sequence != 0 || chunk->length() == 0) continue;
    found[stream - streams.begin()].assign(reinterpret_cast<const char*>(chunk->words.data()),
                                           chunk->length() * sizeof(trace::Word));
  }
  return found;
}

void write_old_seeds(const fs::path& folder) {
  const std::vector<std::string> streams = old_chunks("version-1.opmem.gz", {0, 1});
  std::ofstream(folder / "old-records")
      << char{kRecords + kInFormat1} << static_cast<char>(streams[0].size() / sizeof(trace::Word))
      << streams[0] << streams[1];

  const char* const name = "version-1-checkpointed.opmem.gz";
  trace::FileHeader header;
  os::File::open(fs::path(OPMEM_OLD_TRACES) / name)
      .read(0, std::as_writable_bytes(std::span(&header, 1)));
  const auto [generation, size] = header.checkpoints[1];
  std::ofstream(folder / "old-checkpoint")
      << char{kCheckpoint + kInFormat1}
      << old_chunks(name, {trace::checkpoint_stream(generation)})[0].substr(0, size);
}

void write_seeds(const fs::path& folder) {
  const Report report = varied_profile();
  const trace::Snapshot& snapshot = report.data().trace;
  std::string records(1, static_cast<char>(snapshot.streams[0][0].length));
  for (const auto& chunks : snapshot.streams) {
    records.append(reinterpret_cast<const char*>(chunks[0].memory->words.data()),
                   chunks[0].length * sizeof(trace::Word));
  }
  std::ofstream(folder / "records") << kRecords << records;

  trace::Snapshot midway = snapshot;  // With calls still open.
  midway.ticket_limit -= 12;
  replay::State state;
  replay::advance(state, midway);
  std::ofstream(folder / "checkpoint") << kCheckpoint << replay::save_checkpoint(state);

  write_input(kRecords, "");
  std::ofstream(folder / "header") << kRawFile << std::ifstream(scratch_path()).rdbuf();
  fs::remove(scratch_path());
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (const char* folder = std::getenv("OPMEM_FUZZ_SEEDS")) {
    write_seeds(folder);
    write_old_seeds(folder);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  write_input(static_cast<char>(data[0] % kModes),
              {reinterpret_cast<const char*>(data) + 1, size - 1});
  try {
    const Report report = load(scratch_path());
    report.key_averages({true, 2}).table();
    report.events();
    constexpr std::array kFormats = {"json", "pprof", "chrome", "snapshot", "csv"};
    report.export_to("/dev/null", {kFormats[size % kFormats.size()]});
    report.peak(c10_mem::kCPU, {.step = 1, .scope = "op"});
  } catch (const std::invalid_argument&) {
    // It has no such scope.
  } catch (const Error&) {
    // A clear error is a right answer.
  }
  fs::remove(scratch_path());
  return 0;
}
// NOLINTEND(readability-identifier-naming)
