#include "descriptions.h"

#include <algorithm>
#include <array>

namespace opmem::torch_adapter {
namespace {

constexpr std::size_t kMaxWaitingRank = 8;

struct Waiting {
  adapter::Storage storage;
  std::string_view dtype;
  std::array<std::int64_t, kMaxWaitingRank> extents = {};
  std::size_t rank = 0;
  int depth = 0;  // How many ops enclosed the one that took or returned it.

  void describe() const { adapter::describe(storage, dtype, {extents.data(), rank}); }
};

// Fixed in size, so that it needs no destructor. What does not fit is described at once.
struct WaitingList {
  int open_ops = 0;
  std::size_t count = 0;
  std::array<Waiting, 32> entries = {};

  Waiting* find(const void* address) {
    for (Waiting& each : std::span(entries.data(), count)) {
      if (each.storage.address == address) return &each;
    }
    return nullptr;
  }

  void remove(Waiting& entry) { entry = entries[--count]; }

  void add(const Description& seen, bool is_output) {
    if (Waiting* const known = find(seen.storage.address)) {
      const bool is_same_block = known->storage.size == seen.storage.size;  // Else it was resized.
      if (is_same_block && !(is_output && open_ops < known->depth)) return;
      remove(*known);
    }
    if (open_ops == 0 || count == entries.size() || seen.shape.size() > kMaxWaitingRank)
      return adapter::describe(seen.storage, seen.dtype, seen.shape);
    Waiting& added = entries[count++];
    added = {seen.storage, seen.dtype, {}, seen.shape.size(), open_ops};
    std::copy(seen.shape.begin(), seen.shape.end(), added.extents.begin());
  }
};

constinit thread_local WaitingList waiting_list;

}  // namespace

void enter_op() noexcept { ++waiting_list.open_ops; }

void leave_op() noexcept { --waiting_list.open_ops; }

void describe_input(const Description& description) noexcept {
  waiting_list.add(description, false);
}

void describe_output(const Description& description) noexcept {
  waiting_list.add(description, true);
}

void describe_before_release(const void* address) noexcept {
  WaitingList& list = waiting_list;
  if (Waiting* const entry = list.find(address)) {
    entry->describe();
    list.remove(*entry);
  }
}

void describe_waiting_if_outside() noexcept {
  if (waiting_list.open_ops == 0) describe_all_waiting();
}

void describe_all_waiting() noexcept {
  WaitingList& list = waiting_list;
  while (list.count > 0) list.entries[--list.count].describe();
}

}  // namespace opmem::torch_adapter
