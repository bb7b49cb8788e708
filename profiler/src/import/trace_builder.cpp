#include "import/trace_builder.h"

#include <fmt/core.h>
#include <opmem/detail/notes.h>

#include <algorithm>
#include <utility>

#include "import/stacks.h"
#include "strings/strings.h"

namespace opmem::imports {

using trace::Definition;
using trace::DefinitionType;
using trace::Kind;

namespace {

constexpr std::string_view kProfilerStep = "ProfilerStep*";

}  // namespace

Scope scope_named(std::string_view name, bool is_users) {
  if (name.starts_with("ProfilerStep#")) return {kProfilerStep};
  if (name.starts_with("Optimizer.step#")) return {name, ScopeKind::kOptimizer};
  if (name.starts_with(kBackwardPrefix)) return {name, ScopeKind::kBackward};
  return {name, is_users ? ScopeKind::kUser : ScopeKind::kOperator};
}

std::uint32_t ThreadWriter::intern(Definition definition) {
  definition.text = definition.text.substr(0, Definition::kMaxText);
  const std::uint32_t id = definitions_.intern(definition, writer_);
  if (id == 0 && !std::exchange(warned_of_limit_, true)) {
    warn("too_many_names",
         "the file has more than 131,072 (or 16 MiB of) distinct names, shapes or stacks: later "
         "ones are left out");
  }
  return id;
}

std::uint32_t ThreadWriter::text(std::string_view text) {
  return text.empty() ? 0 : intern({.text = text});
}

std::uint32_t ThreadWriter::site(const Scope& scope, std::span<const std::int64_t> shapes) {
  const auto kind = static_cast<std::uint8_t>(scope.kind);
  if (!shapes.empty()) {
    if (const auto id = intern({DefinitionType::kShapedSite, kind, scope.name, shapes})) return id;
  }
  if (const auto id = intern({DefinitionType::kSite, kind, scope.name})) return id;
  return definitions_.intern({DefinitionType::kSite, kind, trace::kOtherName}, writer_, true);
}

std::uint32_t ThreadWriter::stack(std::uint32_t caller, std::string_view file,
                                  std::string_view function, std::uint32_t line) {
  const std::string path = with_forward_slashes(file);
  const std::int64_t file_id = text(path);
  const std::uint32_t value =
      (line & ~trace::kLibraryFrame) | (is_library_path(path) ? trace::kLibraryFrame : 0);
  const std::int64_t frame = intern({DefinitionType::kFrame, value, function, {&file_id, 1}});
  return frame == 0 ? 0 : intern({DefinitionType::kStack, caller, {}, {&frame, 1}});
}

void ThreadWriter::move_to(std::uint32_t stack, std::uint32_t module) {
  if (std::exchange(stack_, stack) != stack) writer_.write<Kind::kStack>(time, stack);
  if (std::exchange(module_, module) != module) writer_.write<Kind::kModule>(time, module);
}

void ThreadWriter::tag(std::string_view path) {
  const std::uint32_t id = path.empty() ? 0 : intern({DefinitionType::kTag, 0, path});
  if (std::exchange(tag_, id) != id) writer_.write<Kind::kTag>(time, id);
}

std::uint32_t ThreadWriter::begin(std::uint32_t site) {
  writer_.write<Kind::kBegin>(time, site);
  return next_serial_++;
}

bool ThreadWriter::end_step(const Scope& scope) {
  const bool is_users = scope.name == kProfilerStep;
  if (!is_users && scope.kind != ScopeKind::kOptimizer) return false;
  write<Kind::kStep>(is_users);
  return true;
}

trace::Word ThreadWriter::extent(std::int64_t size, Device device, int flags) {
  std::size_t number = 0;
  if (!device.is_cpu()) {
    number = std::find(devices_.begin(), devices_.end(), device) - devices_.begin() + 1;
    if (number == trace::Extent::kDevices) throw trace::FormatError("it has over 255 devices");
  }
  if (number > devices_.size()) {
    writer_.name_device(static_cast<std::uint8_t>(number), device.str());
    devices_.push_back(device);
  }
  return trace::Extent{std::clamp<std::int64_t>(size, 0, trace::Extent::kMaxSize),
                       static_cast<std::uint8_t>(number), static_cast<std::uint8_t>(flags)}
      .pack();
}

void ThreadWriter::pool(Device device, PoolSums sums) {
  write<Kind::kPool>(1, extent(sums.in_use, device), std::max(sums.reserved, sums.in_use), 0, 0, 0);
}

trace::Word ThreadWriter::text_pair(std::string_view first, std::string_view second) {
  std::array<std::uint32_t, 2> ids{};
  for (const std::size_t i : {0, 1}) {
    const std::string_view text = (i == 0 ? first : second).substr(0, Definition::kMaxText);
    ids[i] = definitions_.intern({.text = text}, writer_, true);
  }
  return trace::pair(ids[0], ids[1]);
}

void ThreadWriter::note(std::string_view key, std::string_view value) {
  write<Kind::kNote>(text_pair(key, value));
}

void ThreadWriter::warn(std::string_view kind, std::string_view message) {
  write<Kind::kWarning>(text_pair(kind, message));
}

ThreadWriter& TraceBuilder::add_thread() {
  constexpr std::size_t kMaxThreads = 4096;
  if (threads_.size() == kMaxThreads) {
    throw trace::FormatError(fmt::format("it has more than {} threads", kMaxThreads));
  }
  trace_.streams.emplace_back();
  return threads_.emplace_back(static_cast<ChunkSupply&>(*this), threads_.size(), tickets_);
}

trace::ChunkSupply::Fresh TraceBuilder::next_chunk(std::uint32_t stream) {
  std::vector<trace::ChunkRef>& chunks = trace_.streams[stream];
  chunks.push_back({.sequence = chunks.size(), .memory = std::make_shared<trace::Chunk>()});
  return {chunks.back().memory.get(), false};
}

trace::Snapshot TraceBuilder::finish(std::string_view source,
                                     const std::vector<std::string>& lacks) {
  ThreadWriter& first = threads_.front();
  first.note(detail::kImportedNote, source);
  first.note("command", source);
  first.warn("not_in_file",
             fmt::format("this is {}, which lacks: {}", source, report::join(lacks, "; ")));
  first.write<Kind::kStop>();
  for (std::vector<trace::ChunkRef>& chunks : trace_.streams) {
    for (trace::ChunkRef& chunk : chunks) chunk.length = chunk.memory->length();
  }
  return std::move(trace_);
}

}  // namespace opmem::imports
