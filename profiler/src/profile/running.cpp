#include "profile/running.h"

#include <opmem/detail/adapter.h>

#include "record/fan_out.h"

namespace opmem {
namespace {

struct Running {
  std::mutex mutex;
  std::vector<adapter::Adapter*> adapters;
  std::vector<profile::Session*> sessions;
};

Running& running() {
  static Running* const instance = [] {
    // Adapters record while we hold our mutex, so before a fork it must be taken ahead of the
    // recorder's. Handlers run in reverse, and this registers the recorder's first.
    record::this_thread();
    os::on_fork([] { running().mutex.lock(); }, [] { running().mutex.unlock(); },
                [] {
                  for (profile::Session* session : running().sessions) session->abandon();
                  running().mutex.unlock();
                });
    return new Running;  // Never destroyed: a static Profiler may stop after it would be.
  }();
  return *instance;
}

// Starts each pair of an adapter and a session, or none of them.
void start_all(std::span<adapter::Adapter* const> adapters,
               std::span<profile::Session* const> sessions) {
  const std::size_t pairs = adapters.size() * sessions.size();
  const auto adapter = [&](std::size_t i) { return adapters[i / sessions.size()]; };
  const auto options = [&](std::size_t i) { return sessions[i % sessions.size()]->options(); };
  std::size_t started = 0;
  try {
    for (; started < pairs; ++started) adapter(started)->start(options(started));
  } catch (...) {
    while (started-- > 0) adapter(started)->stop(options(started));
    throw;
  }
}

}  // namespace

void adapter::add(Adapter& adapter) {
  Running& all = running();
  const std::lock_guard lock(all.mutex);
  if (std::find(all.adapters.begin(), all.adapters.end(), &adapter) != all.adapters.end()) return;
  all.adapters.reserve(all.adapters.size() + 1);
  start_all(std::array{&adapter}, all.sessions);
  all.adapters.push_back(&adapter);
}

void profile::register_session(Session& session) {
  Running& all = running();
  const std::lock_guard lock(all.mutex);
  all.sessions.reserve(all.sessions.size() + 1);
  start_all(all.adapters, std::array{&session});
  all.sessions.push_back(&session);
}

void profile::unregister_session(Session& session) noexcept {
  Running& all = running();
  const std::lock_guard lock(all.mutex);
  if (std::erase(all.sessions, &session) == 0) return;
  for (adapter::Adapter* adapter : all.adapters) adapter->stop(session.options());
}

}  // namespace opmem
