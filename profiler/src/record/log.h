#pragma once

#include <opmem/record_function.h>

#include "record/definitions.h"
#include "record/labels.h"
#include "record/recording.h"
#include "record/stack_cache.h"

namespace opmem::record {

/// One thread's part of one recording. When the thread exits, a later one carries the log on, so
/// that threads which come and go cost nothing lasting.
class Log {
 public:
  Log(Recording& recording, std::uint32_t stream)
      : recording_(recording), writer_(recording.sink, stream, recording.tickets) {}

  /// Hands the log to the calling thread, whose number and labels these are.
  void adopt(std::uint64_t thread_number, const Labels& labels);

  Recording& recording() const { return recording_; }
  std::uint32_t stream() const { return writer_.stream(); }
  const ProfilerOptions& options() const { return recording_.options; }
  std::int64_t now() const { return recording_.clock.now(); }

  /// Whether this thread's scopes and allocations belong in the profile.
  bool is_profiled() const { return profiled_ || guests_ > 0; }

  /// Each returns the serial that ends it.
  std::uint32_t begin(const Scope& scope, const InputShapes& shapes);
  std::uint32_t resume(std::uint64_t context);
  void end(std::uint32_t serial) { writer_.write<trace::Kind::kEnd>(now(), serial); }
  void leave_context() { guests_ -= guests_ > 0 ? 1 : 0; }

  template <trace::Kind K, class... Words>
  void write(Words... payload) {
    writer_.write_ticketed<K>(now(), payload...);
  }

  /// Brings the stream's stack, module and tag up to date, before a record that they apply to.
  void sync_place() {
    if (labels_->version != labels_version_) [[unlikely]]
      write_labels();
    if (options().with_stack) write_stack();
  }

  void warn(std::string_view kind, std::string_view message);
  void note(std::string_view key, std::string_view value);

  /// These return 0 at the limit, and warn once.
  std::uint32_t intern(trace::Definition definition);
  std::uint32_t frame(std::string_view file, std::string_view function, int line, bool library);
  /// At the limit, this returns the id of "[other]".
  std::uint32_t text(std::string_view text);

  /// CPU bytes allocated here since the last sample.
  std::size_t unsampled_bytes = 0;

 private:
  std::uint32_t site(const Scope& scope, const InputShapes& shapes);
  std::uint32_t intern_or_other(trace::Definition definition);
  trace::Word text_pair(std::string_view first, std::string_view second);
  void warn_once(bool& warned, std::string_view kind, std::string_view message);
  void write_labels();
  void write_stack();

  Recording& recording_;
  trace::StreamWriter writer_;
  Definitions definitions_;
  StackCache stacks_;
  const Labels* labels_ = nullptr;
  std::uint64_t labels_version_ = 0;
  std::uint32_t stack_ = 0;
  std::uint32_t next_serial_ = 0;
  std::uint32_t guests_ = 0;  // Scopes of other threads that this one is continuing.
  bool profiled_ = false;
  bool warned_of_limit_ = false;
  bool warned_of_clipping_ = false;
};

}  // namespace opmem::record
