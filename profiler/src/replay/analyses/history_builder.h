// Writes a History. That grows with events, so this listens to a second pass, and to only some of
// a long run's steps.
#pragma once

#include <set>

#include "replay/analyses/counted_steps.h"
#include "replay/analyses/history.h"
#include "replay/resolve/process_state.h"

namespace opmem::replay::analyses {

class HistoryBuilder {
 public:
  struct Wanted {
    c10_mem::Device device;
    CountedSteps counted;
    std::optional<std::set<std::int64_t>> steps;  // From 1. All, if not given.
    std::uint64_t failure = 0;                    // The ticket of the failure to end at.
    bool was_killed = false;                      // On the way to its peak.
  };

  /// About 200 MiB of history, and a hundred times a large model's step.
  static constexpr std::size_t kMaxOps = 2'000'000;

  /// `process` is the state that the pass advances.
  HistoryBuilder(Wanted wanted, const Dictionary& dictionary, const ProcessState& process);

  void on(const BlockBorn& event);
  void on(const BlockDied& event);
  void on(const BytesTaken& event);
  void on(const BlockFound& event);
  void on(const BlockUsed& event);
  void on(const FactStated& event);
  void on(const ArgumentsGiven& event);
  void on(const records::Statement& statement) { history_.statements.push_back(statement); }
  void on(const CallBegan& event);
  void on(const CallEnded& event);
  void on(const GraphLinked& event);
  void on(const ModuleEntered& event);
  void on(const ModuleLeft& event);
  void on(const StepEnded& event);
  void on(const AllocationFailed& event);

  /// After the last event.
  History finish();

 private:
  Tick tick() { return history_.end += kEvent; }
  bool is_ours(Id device);
  Index life_at(Id device, std::uint64_t address, Source source);
  Index op_of(CallRef call) const;
  Index module_on(std::uint32_t thread);
  Source source_of(const Block& block) const { return process_.origins[block.origin].source; }

  History::Life& add(std::uint64_t address, const Block& block, Tick born);
  void begin_step(std::int64_t step);
  void leave_modules(std::uint32_t thread, std::size_t depth, std::int64_t time, bool returned);
  void balance();
  void stop();

  struct OpenOp {
    std::uint64_t call = 0;  // Call::id, since a call's index is used again.
    Index op = 0;
  };

  struct Storage {
    Index number = 0;
    bool batch = false;
  };

  const Wanted wanted_;
  const Dictionary& dictionary_;
  const ProcessState& process_;
  History history_;
  std::optional<Id> device_;  // Once the trace has named it.
  std::int64_t step_ = 0;     // Steps completed.
  bool is_writing_ = false;
  bool has_stopped_ = false;
  std::int64_t level_ = 0;  // What the history's bytes sum to just now.
  tsl::robin_map<std::uint64_t, Index, AddressHash> live_;
  ById<tsl::robin_map<std::uint64_t, Storage, AddressHash>> storages_;  // By device and address.
  Index last_storage_ = 0;
  ById<OpenOp> open_ops_;
  std::map<std::uint32_t, std::vector<Index>> open_modules_;  // By thread.
  Index last_op_ = 0;
  Index batch_call_ = 0;  // The call that gave its root a batch size.
  std::vector<std::pair<std::uint64_t, Index>> nodes_made_;
  tsl::robin_map<std::uint64_t, Index, AddressHash> nodes_run_;
};

}  // namespace opmem::replay::analyses
