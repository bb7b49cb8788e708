// The references inside PyTorch that Python's collector cannot see, for a walk of its objects.
// Python's extension includes this too, so it names nothing of torch's.
#pragma once

#include <opmem/detail/adapter.h>

namespace opmem::torch_adapter {

enum class Part : std::uint8_t { kTensor, kStorage, kNode };

enum class Link : std::uint8_t {
  kPython,   ///< The collector sees it.
  kWrapped,  ///< From a Python object to the part that it stands for.
  kWrapper,  ///< The reverse, while others hold the part.
  kStorage,
  kBase,
  kInner,  ///< To a sparse or a wrapped tensor's own tensors.
  kGrad,
  kGradFn,
  kNext,  ///< To another node, a leaf, a hook or a Function's `ctx`.
  kSaved,
  kElement,  ///< Of a NumPy array of objects.
};

class ReferenceVisitor {
 public:
  /// Whether the part is new to the walk. `owners` counts its references, before the walk's own.
  virtual bool add_part(Part part, void* object, std::size_t owners) = 0;
  /// From the part that is being visited, to one that was met or to a Python object.
  virtual void link(void* object, Link link) = 0;
  virtual void link_to_python(void* object, Link link) = 0;
  virtual void memory(const adapter::Storage& used) = 0;
  /// Calls `visit_saved` for what a node of this class in `torch._C._functions` has saved.
  virtual void find_saved(void* node, std::string_view name) = 0;

 protected:
  ~ReferenceVisitor() = default;
};

/// All need the GIL, and wait for no lock. They may throw std::exception.
struct References {
  /// A Python object stands for this part, which may be null.
  void (*visit_wrapped)(Part part, void* object, ReferenceVisitor& visitor);
  void (*visit)(Part part, void* object, ReferenceVisitor& visitor);
  /// The SavedVariables from `first` up to `end`, or with no `end`, one.
  void (*visit_saved)(void* first, void* end, ReferenceVisitor& visitor);
  /// Other threads' ops continue during a walk, so the walk holds a reference to each part until
  /// this is called.
  void (*release_parts)();
  /// Calls `ask(context)` where it cannot reach a `__torch_function__`.
  void (*without_overrides)(void (*ask)(void*), void* context);
};

}  // namespace opmem::torch_adapter
