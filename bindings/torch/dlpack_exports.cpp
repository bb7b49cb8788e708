#include "dlpack_exports.h"

#include <ATen/core/Tensor.h>

#include <bit>

#include "redirect.h"
#include "tensors.h"

namespace opmem::torch_adapter {
namespace {

// By name, since older releases have only the first. Each takes a tensor, and returns a pointer.
constexpr std::array kExporters = {
    "_ZN2at8toDLPackERKNS_6TensorE",
    "_ZN2at17toDLPackVersionedERKNS_6TensorE",
    "_ZN2at25toDLPackVersionedReadOnlyERKNS_6TensorE",
};

using Exporter = void* (*)(const at::Tensor&);
// Set once, before the pointers that lead here are stored with release order.
constinit std::array<Exporter, kExporters.size()> real_exporters = {};

template <std::size_t Index>
void* export_and_expose(const at::Tensor& tensor) {
  void* const exported = real_exporters[Index](tensor);
  record_read(*tensor.unsafeGetTensorImpl(), Read::kAnyTime);
  return exported;
}

Redirects& dlpack_redirects() {
  static auto* const instance = [] {
    constexpr std::array<Exporter, kExporters.size()> kReplacements = {
        &export_and_expose<0>, &export_and_expose<1>, &export_and_expose<2>};
    std::vector<Redirection> redirections;
    for (std::size_t i = 0; i < kExporters.size(); ++i) {
      real_exporters[i] = std::bit_cast<Exporter>(find_symbol("libtorch_cpu.so", kExporters[i]));
      if (real_exporters[i] != nullptr)
        redirections.push_back({kExporters[i], std::bit_cast<void*>(kReplacements[i])});
    }
    auto* const redirects = new Redirects;  // Never destroyed: a static Profiler may stop later.
    redirects->add_calls(redirections,
                         [](std::string_view library) { return library == "libtorch_python.so"; });
    return redirects;
  }();
  return *instance;
}

}  // namespace

void watch_dlpack() { dlpack_redirects().apply(); }

void unwatch_dlpack() noexcept { dlpack_redirects().undo(); }

}  // namespace opmem::torch_adapter
