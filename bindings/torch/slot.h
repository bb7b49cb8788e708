// Our reporter in torch's thread-local PROFILER_STATE slot. It sees what bypasses the CPU wrapper:
// shared memory, resize_ of older tensors, and CUDA.
#pragma once

namespace opmem::torch_adapter {

/// A profile starts or stops on this thread.
void enter_slot();
void leave_slot() noexcept;

/// torch.profiler refuses to start while the slot is taken, so we give it up around its run.
void step_aside() noexcept;
void step_back() noexcept;

/// Whether another profiler has this thread's slot.
bool is_slot_foreign() noexcept;

/// If this thread's slot is empty, fills it until its next report.
void fill_slot_once();

}  // namespace opmem::torch_adapter
