#include "skipped_weights.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/ops/cat_meta_dispatch.h>
#include <sys/mman.h>
#include <torch/library.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>

#include "observer.h"
#include "trust.h"

namespace opmem::virtual_gpu {
namespace {

std::atomic<bool (*)()> ask_if_making_weights{nullptr};  // Only Python's stack tells.

bool can_skip(const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.is_cpu() && tensor.is_floating_point() &&
         tensor.numel() >= 1 << 16;
}

bool is_skipped(const at::Tensor& tensor) {
  return can_skip(tensor) && trust_in(tensor) != Trust::kKnown;
}

// Untouched pages are not read.
bool is_zero(const char* start, std::size_t bytes) {
  static const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const char* const end = start + bytes;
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

// The program may have written into it since it was skipped, as through NumPy.
bool is_still_skipped(const at::Tensor& tensor) {
  return is_skipped(tensor) &&
         is_zero(static_cast<const char*>(tensor.const_data_ptr()),
                 at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                                  tensor.element_size()));
}

// The real run's host may be far larger than this one, which must not run out.
bool would_fill_this_host(std::size_t bytes) {
  if (bytes < std::size_t{32} << 20) return false;
  std::size_t mapped_pages = 0;
  std::size_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages + bytes / sysconf(_SC_PAGESIZE) >
         static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) / 2;
}

void skip(const at::Tensor& tensor) {
  opmem_virtual_gpu_blank(tensor.mutable_data_ptr(), tensor.nbytes());
  set_trust(tensor, Trust::kGuessed);
}

void run_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  constexpr c10::DispatchKeySet kRest(c10::DispatchKeySet::FULL_AFTER,
                                      c10::DispatchKey::BackendSelect);
  op.redispatchBoxed(keys & kRest, stack);
}

template <bool kOverwrites>
void write_or_skip(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  const std::size_t count = op.schema().arguments().size();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, count);
  const at::Tensor& self = arguments[0].toTensor();
  if (can_skip(self) && self.is_non_overlapping_and_dense() && !at::in_parallel_region() &&
      !NoProfilingGuard::is_active()) {
    const at::Tensor* const source =
        kOverwrites && count > 1 && arguments[1].isTensor() ? &arguments[1].toTensor() : nullptr;
    const bool fits = source == nullptr || (is_plain(*source) && source->sizes() == self.sizes());
    // That copy must run, since it may take memory on the card. It leaves untouched zero pages.
    const bool is_from_card = source != nullptr && is_on_card(*source) && !is_small(*source);
    if (fits && !is_from_card && (kOverwrites || is_skipped(self)) &&
        ((source != nullptr && is_still_skipped(*source)) || is_making_weights() ||
         would_fill_this_host(self.nbytes()))) {
      skip(self);
      return torch::jit::drop(*stack, count - 1);  // What is left is the result.
    }
    if (kOverwrites) note_real_values(self);
    if (is_from_card) set_trust(self, Trust::kGuessed);
  }
  run_kernel(op, keys, stack);
}

// An evaluation joins the logits of its batches.
void join_or_skip(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, 2);
  std::vector<at::Tensor> parts = tensors_in(arguments.slice(0, 1));
  const auto is_made_up = [](const at::Tensor& part) {
    return (is_plain(part) && part.is_cpu() && part.numel() == 0) || is_still_skipped(part);
  };
  if (!std::all_of(parts.begin(), parts.end(), is_made_up) ||
      std::none_of(parts.begin(), parts.end(), is_skipped)) {
    return run_kernel(op, keys, stack);
  }
  at::Tensor shape;
  {
    const NoProfilingGuard guard;
    for (at::Tensor& part : parts)
      part = at::detail::empty_strided_meta(part.sizes(), part.strides(), part.scalar_type());
    shape = at::meta::cat(parts, arguments[1].toInt());
  }
  at::Tensor joined =
      at::detail::empty_strided_cpu(shape.sizes(), shape.strides(), shape.scalar_type());
  skip(joined);
  torch::jit::drop(*stack, 2);
  stack->emplace_back(std::move(joined));
}

}  // namespace

bool is_making_weights() {
  const auto ask = ask_if_making_weights.load();
  return ask != nullptr && ask();
}

void note_real_values(const at::Tensor& tensor) {
  if (is_skipped(tensor) && covers_storage(tensor)) set_trust(tensor, Trust::kKnown);
}

void guess_skipped_inputs(std::string_view name, c10::ArrayRef<const c10::IValue> arguments) {
  if (is_one_of(name,
                {"aten::mm", "aten::addmm", "aten::bmm", "aten::convolution", "aten::embedding"}) &&
      std::any_of(arguments.begin(), arguments.end(), [](const c10::IValue& value) {
        return value.isTensor() && is_skipped(value.toTensor());
      })) {
    opmem_virtual_gpu_guess(GuessKind::kSkippedWeights);
  }
}

// For a NumPy array, which has no mark: whether it still holds what a copy from the card left.
extern "C" [[gnu::visibility("default")]] bool opmem_virtual_gpu_is_zero(const char* start,
                                                                         std::size_t bytes) {
  return is_zero(start, bytes);
}

// Every call passes BackendSelect just before its kernel, and these operators do not use that key.
extern "C" [[gnu::visibility("default")]] void opmem_virtual_gpu_skip_weights(bool (*ask)()) {
  ask_if_making_weights = ask;
  [[maybe_unused]] static const torch::Library* const registered = [] {
    auto* const library = new torch::Library(torch::Library::IMPL, "aten",
                                             c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
    for (const char* name : {"normal_", "uniform_", "zero_", "fill_.Scalar", "copy_"}) {
      library->impl(name, torch::CppFunction::makeFromBoxedFunction<&write_or_skip<true>>());
    }
    for (const char* name : {"mul_.Tensor", "div_.Tensor", "add_.Tensor", "erfinv_", "clamp_"}) {
      library->impl(name, torch::CppFunction::makeFromBoxedFunction<&write_or_skip<false>>());
    }
    library->impl("cat", torch::CppFunction::makeFromBoxedFunction<&join_or_skip>());
    return library;
  }();
}

}  // namespace opmem::virtual_gpu
