#include "user_code.h"

#include <array>
#include <atomic>
#include <span>
#include <utility>

namespace opmem::python {
namespace {

// A set with no lock, since threads add to it inside allocators, and the process may fork.
struct ListedCode {
  // Relaxed: the thread that lists code takes the GIL again before that code can die.
  std::atomic<PyObject*> code{nullptr};
  bool is_owned = false;  // Under the GIL.
};

constexpr std::size_t kCodeBuckets = 509;
constinit std::array<std::array<ListedCode, 16>, kCodeBuckets> listed_code;

std::span<ListedCode> bucket_of(const PyObject* code) {
  return listed_code[reinterpret_cast<std::uintptr_t>(code) % kCodeBuckets];
}

}  // namespace

void list_user_code(PyObject* code) noexcept {
  for (ListedCode& entry : bucket_of(code)) {
    PyObject* found = nullptr;
    if (entry.code.compare_exchange_strong(found, code, std::memory_order_relaxed) || found == code)
      return;
  }
}

bool keep_if_listed(PyObject* code) noexcept {
  for (ListedCode& entry : bucket_of(code)) {
    if (entry.code.load(std::memory_order_relaxed) != code) continue;
    Py_SET_REFCNT(code, 1);
    entry.is_owned = true;
    return true;
  }
  return false;
}

std::vector<PyObject*> take_user_code() {
  std::vector<PyObject*> all;
  for (auto& bucket : listed_code) {
    for (ListedCode& entry : bucket) {
      if (entry.code.load(std::memory_order_relaxed) == nullptr) continue;
      all.push_back(entry.code.load(std::memory_order_relaxed));
      entry.code.store(nullptr, std::memory_order_relaxed);
      if (!std::exchange(entry.is_owned, false)) Py_INCREF(all.back());
    }
  }
  return all;
}

}  // namespace opmem::python
