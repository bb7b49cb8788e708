// A scope beside a Tracy zone, and an alloc and a free beside Tracy's. Exits with 1 if a target is
// missed. A server takes Tracy's events, or its queue would grow and page faults slow it down.
//
// The work comes in bursts that are shorter than a chunk. The median burst is recording alone, and
// the mean includes the bursts that end a chunk and replay it.
#include <c10_mem/memory_reporting_info.h>
#include <opmem/opmem.h>

#include <barrier>
#include <numeric>
#include <thread>

#include "ratios.h"

#ifdef TRACY_ENABLE
#include <common/TracyProtocol.hpp>
#include <common/TracySocket.hpp>
#include <tracy/Tracy.hpp>
#endif

namespace {

using namespace benchmarks;

constexpr int kBursts = 200;
constexpr int kBurstLength = 200;

template <class Body>
std::vector<double> bursts(int thread_count, Body body) {
  std::vector<double> times(static_cast<std::size_t>(thread_count) * kBursts);
  std::barrier together(thread_count);
  std::vector<std::jthread> threads(thread_count);
  for (int i = 0; i < thread_count; ++i) {
    threads[i] = std::jthread([&, i] {
      together.arrive_and_wait();
      for (int burst = 0; burst < kBursts; ++burst)
        times[i * kBursts + burst] = time_each(kBurstLength, body);
    });
  }
  threads.clear();
  return times;
}

template <class Theirs, class Ours>
bool beside_tracy(const char* what, int threads, Theirs theirs, Ours ours, double limit) {
  const auto tracy = [=] {
    const double time = quantile(bursts(threads, theirs), 0.5);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));  // Its queue drains meanwhile.
    return time;
  };
  const auto profiled = [=] {
    const opmem::Profiler profiler;
    return bursts(threads, ours);
  };
  const auto with_replay = [=] {
    const std::vector<double> times = profiled();
    return std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
  };
  return compare(
      fmt::format("{}, on {} thread{}", what, threads, threads == 1 ? "" : "s"),
      {{"Tracy", tracy},
       {"opmem, recording", [=] { return quantile(profiled(), 0.5); }, limit},
       {"opmem, with its replay", with_replay},
       {"opmem, with no profile", [=] { return quantile(bursts(threads, ours), 0.5); }}});
}

#ifdef TRACY_ENABLE
void discard_events() {
  constexpr std::uint16_t kTracyPort = 8086;
  tracy::Socket socket;
  while (!socket.ConnectBlocking("127.0.0.1", kTracyPort)) std::this_thread::yield();
  const std::uint32_t version = tracy::ProtocolVersion;
  socket.Send(tracy::HandshakeShibboleth, tracy::HandshakeShibbolethSize);
  socket.Send(&version, sizeof version);
  std::vector<char> events(1 << 20);
  while (socket.ReadUpTo(events.data(), static_cast<int>(events.size())) > 0) {
  }
}

bool connect() {
  std::thread(discard_events).detach();
  for (int tries = 0; tries < 100 && !TracyIsConnected; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return TracyIsConnected;
}

const auto their_scope = [] { ZoneScopedN("scope"); };
const auto their_block = [] {
  const int place = 0;
  TracyAlloc(&place, 64);
  TracyFree(&place);
};
#else
bool connect() { return false; }
const auto their_scope = [] {};
const auto their_block = [] {};
#endif

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  if (!connect()) {
    fmt::print(stderr, "this needs Tracy's client: run ./dev bench recording\n");
    return 2;
  }
  const auto scope = [] { OPMEM_RECORD_FUNCTION("scope"); };
  const auto block = [] {
    const int place = 0;
    c10_mem::report_alloc({&place, 64});
    c10_mem::report_free({&place, 64});
  };
  bool met = true;
  for (const int threads : {1, 2}) {
    met = beside_tracy("a scope", threads, their_scope, scope, 1.7) && met;
    met = beside_tracy("an alloc and a free", threads, their_block, block, 1.1) && met;
  }
  std::fflush(stdout);
  std::_Exit(met ? 0 : 1);  // At exit, Tracy would wait for a real server's answer.
}
