#include <c10_mem/allocator_registry.h>
#include <c10_mem/cpu_allocator.h>

namespace c10_mem {
namespace {

// Entries are only ever added, so readers take no lock. All is sequentially consistent, so whoever
// gets an entry or an allocator sees it constructed.
struct Entry {
  Device device;
  std::atomic<Allocator*> allocator = nullptr;
  std::atomic<Entry*> next = nullptr;
};
constinit Entry cpu_entry;

Entry* find_entry(Device device) {
  Entry* entry = &cpu_entry;
  while (entry != nullptr && entry->device != device) entry = entry->next;
  return entry;
}

}  // namespace

Allocator& get_allocator(Device device) {
  const Entry* const entry = find_entry(device);
  if (Allocator* allocator = entry != nullptr ? entry->allocator.load() : nullptr)
    return *allocator;
  if (device.is_cpu()) return cpu_allocator();
  throw std::runtime_error("no allocator is registered for " + device.str() +
                           ": call c10_mem::set_allocator first");
}

void set_allocator(Allocator& allocator) {
  Entry* entry = &cpu_entry;
  for (; entry->device != allocator.device(); entry = entry->next) {
    if (entry->next != nullptr) continue;
    auto* const added = new Entry{allocator.device()};
    if (Entry* none = nullptr; !entry->next.compare_exchange_strong(none, added)) delete added;
  }
  entry->allocator = &allocator;
}

void reset_allocator(Device device) noexcept {
  if (Entry* const entry = find_entry(device)) entry->allocator = nullptr;
}

}  // namespace c10_mem
