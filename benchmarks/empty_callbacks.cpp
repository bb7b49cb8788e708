// PyTorch's callbacks with nothing in them: the floor for any profiler of ops.
#include <ATen/record_function.h>

extern "C" {

__attribute__((visibility("default"))) at::CallbackHandle add_empty_callbacks(bool inputs) {
  const auto start = [](const at::RecordFunction&) {
    return std::unique_ptr<at::ObserverContext>();
  };
  const auto end = [](const at::RecordFunction&, at::ObserverContext*) {};
  return at::addGlobalCallback(at::RecordFunctionCallback(start, end).needsInputs(inputs));
}

__attribute__((visibility("default"))) void remove_empty_callbacks(at::CallbackHandle handle) {
  at::removeCallback(handle);
}
}
