#pragma once

#include <opmem/record_function.h>

#include "record/definitions.h"
#include "record/labels.h"
#include "record/recording.h"
#include "record/stack_cache.h"

namespace opmem::record {

constexpr bool is_operator(ScopeKind kind) {
  return kind == ScopeKind::kOperator || kind == ScopeKind::kBackward;
}

/// Whether this thread has an interpreter's stack.
bool is_interpreting() noexcept;

/// The options that recording looks at, small enough for each log to keep at hand.
struct Switches {
  explicit Switches(const ProfilerOptions& of)
      : record_shapes(of.record_shapes),
        profile_memory(of.profile_memory),
        with_stack(of.with_stack),
        with_modules(of.with_modules),
        ops(of.ops),
        with_tensors(of.with_tensors),
        threads(of.threads) {}

  bool record_shapes, profile_memory, with_stack, with_modules, ops, with_tensors;
  Threads threads;
};

/// One thread's part of one recording. When the thread exits, a later one carries the log on, so
/// that threads which come and go cost nothing lasting.
class Log {
 public:
  Log(Recording& recording, std::uint32_t stream)
      : options_(recording.options),
        clock_(recording.clock),
        recording_(recording),
        writer_(recording.sink, stream, recording.tickets) {}

  /// Hands the log to the calling thread, whose number and labels these are.
  void adopt(std::uint64_t thread_number, const Labels& labels);

  Recording& recording() const { return recording_; }
  std::uint32_t stream() const { return writer_.stream(); }
  const Switches& options() const { return options_; }
  std::int64_t now() const { return clock_.now(); }

  /// Whether this thread's scopes and allocations belong in the profile.
  bool is_profiled() const { return profiled_ || guests_ > 0; }

  /// Each returns the serial that ends it.
  std::uint32_t begin(const Scope& scope, const InputShapes& shapes) {
    sync_place();
    if (options_.with_stack && is_operator(scope.kind)) stacks_.pin(next_serial_);
    return begin_here(scope, shapes);
  }
  std::uint32_t resume(std::uint64_t context);
  /// Like begin, at the place that the stream is in.
  std::uint32_t begin_here(const Scope& scope, const InputShapes& shapes) {
    const std::int64_t time = now();  // First, so that the lookup overlaps the slow instruction.
    std::uint32_t id = recent_site(scope, shapes);
    if (id == 0) [[unlikely]]
      id = site(scope, shapes);
    writer_.write<trace::Kind::kBegin>(time, id);
    ++open_;
    return next_serial_++;
  }
  void end(std::uint32_t serial) {
    writer_.write<trace::Kind::kEnd>(now(), serial);
    stacks_.unpin(serial);
    open_ -= open_ > 0 ? 1 : 0;
  }
  bool is_in_scope() const { return open_ > 0; }
  void leave_context() { guests_ -= guests_ > 0 ? 1 : 0; }

  template <trace::Kind K, class... Words>
  void write(Words... payload) {
    writer_.write_ticketed<K>(now(), payload...);
  }

  /// For a record whose time no figure depends on. It gets that of the one before.
  template <trace::Kind K, class... Words>
  void write_untimed(Words... payload) {
    writer_.write_ticketed<K>(0, payload...);
  }

  /// Brings the stream's stack, module and tag up to date, before a record that they apply to.
  void sync_place() {
    if (labels_->version != labels_version_) [[unlikely]]
      write_labels();
    if (options().with_stack) write_stack();
  }

  /// Puts the stream at another stack and module than the thread's, until return_to.
  void visit(std::uint32_t stack, std::string_view module);
  void return_to(std::uint32_t stack);
  std::uint32_t stack() const { return stack_; }

  [[gnu::noinline]] void warn(std::string_view kind, std::string_view message);
  void note(std::string_view key, std::string_view value);

  /// These return 0 at the limit, and warn once.
  std::uint32_t intern(trace::Definition definition);
  std::uint32_t frame(std::string_view file, std::string_view function, int line, bool library);
  /// At the limit, this returns the id of "[other]".
  std::uint32_t text(std::string_view text);

  /// CPU bytes allocated here since the last sample.
  std::size_t unsampled_bytes = 0;

 private:
  std::uint32_t recent_site(const Scope& scope, const InputShapes& shapes) const {
    const bool has_location = options_.with_stack && scope.file != nullptr;
    if (has_location || shapes.truncated() || scope.name.size() > trace::Definition::kMaxText)
      return 0;
    const auto extents = shapes.flat().first(options_.record_shapes ? shapes.flat().size() : 0);
    const auto type =
        extents.empty() ? trace::DefinitionType::kSite : trace::DefinitionType::kShapedSite;
    return definitions_.recent({type,
                                trace::SiteValue{static_cast<std::uint8_t>(scope.kind)}.pack(),
                                scope.name, extents});
  }
  [[gnu::noinline]] std::uint32_t site(const Scope& scope, const InputShapes& shapes);
  std::uint32_t intern_or_other(trace::Definition definition);
  trace::Word text_pair(std::string_view first, std::string_view second);
  void warn_once(bool& warned, std::string_view kind, std::string_view message);
  [[gnu::noinline]] void write_labels();
  [[gnu::noinline]] void write_stack();

  // In order of use: those before `definitions_` are read for every event.
  const Switches options_;
  bool profiled_ = false;
  const os::Clock clock_;
  Recording& recording_;
  const Labels* labels_ = nullptr;
  std::uint64_t labels_version_ = 0;
  std::uint32_t stack_ = 0;
  std::uint32_t next_serial_ = 0;
  std::uint32_t open_ = 0;
  std::uint32_t guests_ = 0;  // Scopes of other threads that this one is continuing.
  trace::StreamWriter writer_;
  StackCache stacks_;
  Definitions definitions_;
  bool tagged_ = false;
  bool warned_of_limit_ = false;
  bool warned_of_clipping_ = false;
};

}  // namespace opmem::record
