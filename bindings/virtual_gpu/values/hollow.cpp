#include "hollow.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <sys/mman.h>
#include <torch/library.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "observer.h"
#include "trust.h"

namespace opmem::virtual_gpu {
namespace {

// Whether this thread is initialising, casting or loading a model. Only Python's stack tells.
std::atomic<bool (*)()> is_making_weights{nullptr};

bool could_be_hollow(const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.is_cpu() && tensor.is_floating_point() &&
         tensor.numel() >= 1 << 16;
}

bool is_hollow(const at::Tensor& tensor) {
  return could_be_hollow(tensor) && trust_in(tensor) != Trust::kKnown;
}

// The program may have written into it since, as through NumPy. Untouched pages are not read.
bool is_still_zero(const at::Tensor& tensor) {
  static const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const auto* const start = static_cast<const char*>(tensor.const_data_ptr());
  const char* const end = start + at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                                                   tensor.element_size());
  const char* const first_page = start - reinterpret_cast<std::uintptr_t>(start) % page;
  std::vector<unsigned char> is_resident((end - first_page + page - 1) / page);
  if (mincore(const_cast<char*>(first_page), end - first_page, is_resident.data()) != 0)
    return false;
  for (std::size_t i = 0; i < is_resident.size(); ++i) {
    if ((is_resident[i] & 1) == 0) continue;
    const char* const from = std::max(start, first_page + i * page);
    const char* const to = std::min(end, first_page + (i + 1) * page);
    if (*from != 0 || std::memcmp(from, from + 1, to - from - 1) != 0) return false;
  }
  return true;
}

template <bool kOverwrites>
void write_or_skip(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  const std::size_t count = op.schema().arguments().size();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, count);
  const at::Tensor& self = arguments[0].toTensor();
  if (could_be_hollow(self) && self.is_non_overlapping_and_dense() && !at::in_parallel_region()) {
    const at::Tensor* const source =
        kOverwrites && count > 1 && arguments[1].isTensor() ? &arguments[1].toTensor() : nullptr;
    const bool fits = source == nullptr || (is_plain(*source) && source->sizes() == self.sizes());
    // That copy must run, since it may take memory on the card. It leaves untouched zero pages.
    const bool is_from_card = source != nullptr && is_on_card(*source) && !is_small(*source);
    const auto ask = is_making_weights.load();
    if (fits && !is_from_card && (kOverwrites || is_hollow(self)) &&
        ((source != nullptr && is_hollow(*source) && is_still_zero(*source)) ||
         (ask != nullptr && ask()))) {
      opmem_virtual_gpu_blank(self.mutable_data_ptr(), self.nbytes());
      set_trust(self, Trust::kGuessed);
      return torch::jit::drop(*stack, count - 1);  // What is left is the result.
    }
    if (kOverwrites && covers_storage(self) && is_hollow(self)) set_trust(self, Trust::kKnown);
    if (is_from_card) set_trust(self, Trust::kGuessed);
  }
  constexpr c10::DispatchKeySet kRest(c10::DispatchKeySet::FULL_AFTER,
                                      c10::DispatchKey::BackendSelect);
  op.redispatchBoxed(keys & kRest, stack);
}

}  // namespace

void doubt_hollow_inputs(std::string_view name, c10::ArrayRef<const c10::IValue> arguments) {
  constexpr std::array<std::string_view, 5> kLayers{"aten::mm", "aten::addmm", "aten::bmm",
                                                    "aten::convolution", "aten::embedding"};
  if (std::find(kLayers.begin(), kLayers.end(), name) == kLayers.end()) return;
  if (std::any_of(arguments.begin(), arguments.end(), [](const c10::IValue& value) {
        return value.isTensor() && is_hollow(value.toTensor());
      })) {
    opmem_virtual_gpu_doubt(Doubt::kGuess,
                            "computes on the CPU with made-up values, which were left zero");
  }
}

// Every call passes BackendSelect just before its kernel, and these operators do not use that key.
extern "C" [[gnu::visibility("default")]] void opmem_virtual_gpu_skip_weights(bool (*ask)()) {
  is_making_weights = ask;
  [[maybe_unused]] static const torch::Library* const registered = [] {
    auto* const library = new torch::Library(torch::Library::IMPL, "aten",
                                             c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
    for (const char* name : {"normal_", "uniform_", "zero_", "fill_.Scalar", "copy_"}) {
      library->impl(name, torch::CppFunction::makeFromBoxedFunction<&write_or_skip<true>>());
    }
    for (const char* name : {"mul_.Tensor", "div_.Tensor", "add_.Tensor", "erfinv_", "clamp_"}) {
      library->impl(name, torch::CppFunction::makeFromBoxedFunction<&write_or_skip<false>>());
    }
    return library;
  }();
}

}  // namespace opmem::virtual_gpu
