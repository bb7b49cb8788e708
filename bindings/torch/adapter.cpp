// Attaches the parts of the PyTorch adapter while profiles run.
#include <opmem/adapter.h>
#include <opmem/torch.h>

#include "cpu_wrapper.h"
#include "cuda_hooks.h"
#include "ranges.h"
#include "slot.h"

namespace opmem {
namespace torch_adapter {
namespace {

class TorchAdapter final : public adapter::Adapter {
 public:
  void start(const ProfilerOptions& options) override {
    count_ranges(options, +1);
    if (!options.profile_memory) return;
    if (memory_profiles_++ == 0) forget_cuda_totals();
    install_cpu_wrapper();
    enter_slot();
    attach_cuda_hooks();
  }

  void stop(const ProfilerOptions& options) noexcept override {
    count_ranges(options, -1);
    if (!options.profile_memory) return;
    leave_slot();
    if (--memory_profiles_ == 0) remove_cpu_wrapper();
  }

 private:
  int memory_profiles_ = 0;
};

}  // namespace
}  // namespace torch_adapter

void attach_torch() {
  static constinit torch_adapter::TorchAdapter instance;
  adapter::add(instance);
}

}  // namespace opmem
