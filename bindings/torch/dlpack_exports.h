// DLPack hands a tensor's memory to another library, which may read it at any time.
#pragma once

namespace opmem::torch_adapter {

void watch_dlpack();
void unwatch_dlpack() noexcept;

}  // namespace opmem::torch_adapter
