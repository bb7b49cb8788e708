// RecordFunction and the guard for thread pools.
#include <opmem/scope_context.h>

#include "record/fan_out.h"
#include "record/sampling.h"

namespace opmem {
namespace {

using detail::ScopeToken;
using record::Log;
using trace::Kind;

void remember(ScopeToken& token, const Log& log, std::uint32_t serial) {
  const record::Recording& recording = log.recording();
  token.profiles |= 1U << recording.slot;
  token.stream = log.stream();
  token.newest_profile = std::max(token.newest_profile, recording.id);
  token.serials[recording.slot] = serial;
}

// A slot may have passed to a later profile, which never saw the token's scope begin.
template <class Write>
void for_each_log_of(const ScopeToken& token, Write&& write) noexcept {
  if (token.profiles == 0) return;
  record::for_each_log(
      [&](Log& log) {
        if (log.recording().id <= token.newest_profile) write(log);
      },
      token.profiles);
}

void write_end(const ScopeToken& token, Log& log) {
  const std::uint32_t serial = token.serials[log.recording().slot];
  if (log.stream() == token.stream) [[likely]] {
    log.end(serial);
  } else {
    log.write<Kind::kEndElsewhere>(trace::pair(token.stream, serial));
  }
}

}  // namespace

[[gnu::flatten]] void RecordFunction::begin(const Scope& scope,
                                            const InputShapes& shapes) noexcept {
  if (token_.profiles != 0) end();
  ended_ = false;
  record::for_each_profiled_log([&](Log& log) {
    if (!record::is_operator(scope.kind) || log.options().ops)
      remember(token_, log, log.begin(scope, shapes));
  });
}

[[gnu::flatten]] void RecordFunction::end() noexcept {
  if (std::exchange(ended_, true)) [[unlikely]] {
    adapter::warn("scope_ended_twice", "a scope was ended twice: the second end is ignored");
  }
  for_each_log_of(token_, [&](Log& log) { write_end(token_, log); });
  token_.profiles = 0;
}

struct ScopeContext::Captured {
  Captured() = default;
  Captured(const Captured&) = delete;
  Captured& operator=(const Captured&) = delete;
  ~Captured() {
    for_each_log_of(token, [&](Log& log) { log.write<Kind::kRelease>(id); });
  }

  std::uint64_t id = 0;
  ScopeToken token;
  record::OpenTag tag;
};

ScopeContext ScopeContext::current() noexcept {
  static constinit std::atomic<std::uint64_t> last_id{0};  // A counter only.
  ScopeContext context;
  std::shared_ptr<Captured> captured;
  record::for_each_profiled_log([&](Log& log) {
    if (!captured) {
      captured = std::make_shared<Captured>();
      captured->id = last_id.fetch_add(1, std::memory_order_relaxed) + 1;
      const record::Labels& labels = record::this_thread()->labels;
      if (!labels.tags.empty()) captured->tag = labels.tags.back();
    }
    log.sync_place();
    log.write<Kind::kCapture>(captured->id);
    remember(captured->token, log, 0);
  });
  context.captured_ = std::move(captured);
  return context;
}

ScopeContextGuard::ScopeContextGuard(ScopeContext context) noexcept : context_(std::move(context)) {
  const ScopeContext::Captured* const captured = context_.captured_.get();
  if (captured == nullptr) return;
  for_each_log_of(captured->token,
                  [&](Log& log) { remember(token_, log, log.resume(captured->id)); });
  if (captured->tag.id != 0) {
    tag_.emplace(captured->tag.path, TagOptions{.role = captured->tag.role, .replace = true});
  }
}

ScopeContextGuard::~ScopeContextGuard() {
  for_each_log_of(token_, [&](Log& log) {
    log.leave_context();
    write_end(token_, log);
  });
}

void step() noexcept {
  record::for_each_profiled_log([](Log& log) {
    log.write<Kind::kStep>(1);
    record::sample_within_budget(log);
  });
}

}  // namespace opmem
