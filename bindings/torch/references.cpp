#include "references.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/tensor.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "tensors.h"

namespace opmem::torch_adapter::references {

using torch::autograd::Node;
using torch::autograd::SavedVariable;
using NodePointer = decltype(torch::autograd::Edge::function);

// Unpacking a saved variable would run its hooks, so its members are read. An explicit
// instantiation may name private ones.
template <auto Data, auto Hooks, auto GradFn, auto Accumulator, auto Mutex>
struct PrivateMembers {
  friend constexpr auto private_members(int /*unused*/) {
    return std::tuple(Data, Hooks, GradFn, Accumulator, Mutex);
  }
};
constexpr auto private_members(int /*unused*/);
template struct PrivateMembers<&SavedVariable::data_, &SavedVariable::hooks_,
                               &SavedVariable::grad_fn_, &SavedVariable::grad_accumulator_,
                               &Node::mutex_>;

std::unique_lock<std::mutex> try_to_lock(Node& node) {
  return {node.*std::get<4>(private_members(0)), std::try_to_lock};
}

struct Owned {
  std::vector<at::Tensor> tensors;
  std::vector<c10::Storage> storages;
  std::vector<NodePointer> nodes;
};

Owned& owned() {
  static auto* const parts = new Owned;  // The GIL guards it.
  return *parts;
}

void follow(const at::Tensor& tensor, Link link, ReferenceVisitor& visitor) {
  if (!tensor.defined()) return;
  if (visitor.add_part(Part::kTensor, tensor.unsafeGetTensorImpl(), tensor.use_count()))
    owned().tensors.push_back(tensor);
  visitor.link(tensor.unsafeGetTensorImpl(), link);
}

template <class Pointer>
void follow_node(const Pointer& node, Link link, ReferenceVisitor& visitor) {
  if constexpr (std::is_same_v<Pointer, NodePointer>) {  // Some are weak, in some releases.
    if (!node) return;
    if (visitor.add_part(Part::kNode, node.get(), node.use_count())) owned().nodes.push_back(node);
    visitor.link(node.get(), link);
  }
}

std::size_t owners_of(const auto& part) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, std::decay_t<decltype(part)>>) {
    return c10::raw::intrusive_ptr::use_count(const_cast<std::decay_t<decltype(part)>*>(&part));
  } else {
    return part.weak_from_this().use_count();
  }
}

bool is_named(const auto& object, std::string_view name) {
  return std::string_view(typeid(object).name()).find(name) != std::string_view::npos;
}

// The Python object that a part keeps alive, if any.
void* wrapper_of(auto& part) {
  if constexpr (requires { part.pyobj_slot()->has_unique_reference(); }) {
    return owners_of(part) > 1 ? part.pyobj_slot()->load_pyobj() : nullptr;
  } else if constexpr (requires { part.pyobj_slot()->_unchecked_untagged_pyobj(); }) {
    return part.pyobj_slot()->owns_pyobj() ? part.pyobj_slot()->_unchecked_untagged_pyobj()
                                           : nullptr;
  } else {  // It is a PyNode's only member.
    return is_named(part, "8autograd6PyNodeE") ? *reinterpret_cast<void**>(&part + 1) : nullptr;
  }
}

// In older releases, a wrapper that Python has let go of no longer owns its part.
bool owns_its_wrapper(auto& part) {
  if constexpr (requires { part.pyobj_slot()->owns_pyobj(); }) {
    return part.pyobj_slot()->owns_pyobj();
  } else {
    return false;
  }
}

// A backward replaces a leaf's gradient under its accumulator's lock.
void follow_grad(torch::autograd::AutogradMeta& meta, ReferenceVisitor& visitor) {
  NodePointer accumulator = meta.grad_accumulator_.lock();
  if (!accumulator) return follow(meta.grad_, Link::kGrad, visitor);
  visitor.add_part(Part::kNode, accumulator.get(), accumulator.use_count() - 1);
  Node& node = *owned().nodes.emplace_back(std::move(accumulator));
  if (const auto lock = try_to_lock(node)) follow(meta.grad_, Link::kGrad, visitor);
}

void follow_inner(const c10::TensorImpl& tensor, ReferenceVisitor& visitor) {
  for (const at::Tensor& inner : inner_tensors(tensor)) {
    if (!inner.defined()) continue;
    // The list has a reference of its own.
    visitor.add_part(Part::kTensor, inner.unsafeGetTensorImpl(), inner.use_count() - 1);
    owned().tensors.push_back(inner);
    visitor.link(inner.unsafeGetTensorImpl(), Link::kInner);
  }
}

void visit_tensor(c10::TensorImpl& tensor, ReferenceVisitor& visitor) {
  visitor.link_to_python(wrapper_of(tensor), Link::kWrapper);
  std::optional<adapter::Storage> used;
  const c10::Storage& storage = tensor.unsafe_storage();
  if (c10::StorageImpl* const impl = storage.unsafeGetStorageImpl()) {
    if (visitor.add_part(Part::kStorage, impl, storage.use_count()))
      owned().storages.push_back(storage);
    visitor.link(impl, Link::kStorage);
    used = part_in_use(tensor, *impl);
  }
  if (used) {
    visitor.memory(*used);
  } else {
    follow_inner(tensor, visitor);
  }

  auto* const meta = static_cast<torch::autograd::AutogradMeta*>(tensor.autograd_meta());
  if (meta == nullptr) return;
  const std::unique_lock lock(meta->mutex_, std::try_to_lock);
  if (!lock) return;
  follow_node(meta->grad_fn_, Link::kGradFn, visitor);
  follow_grad(*meta, visitor);
  if (!meta->is_view_) return;
  const auto& view = *static_cast<torch::autograd::DifferentiableViewMeta*>(meta);
  if (view.has_bw_view()) follow(view.get_backward_view().base_, Link::kBase, visitor);
}

// Each of torch's hooks for Python has a dict as its first member.
void follow_hooks(const auto& hooks, ReferenceVisitor& visitor) {
  for (const auto& hook : hooks) {
    if (hook && is_named(*hook, "8autograd") && is_named(*hook, "PyFunction"))
      visitor.link_to_python(*reinterpret_cast<void**>(hook.get() + 1), Link::kNext);
  }
}

void visit_node(Node& node, ReferenceVisitor& visitor) {
  visitor.link_to_python(wrapper_of(node), Link::kNext);
  for (const torch::autograd::Edge& edge : node.next_edges())
    follow_node(edge.function, Link::kNext, visitor);
  const auto* const leaf = dynamic_cast<torch::autograd::AccumulateGrad*>(&node);
  if (leaf != nullptr) return follow(leaf->variable, Link::kNext, visitor);
  follow_hooks(node.tensor_pre_hooks(), visitor);
  follow_hooks(node.pre_hooks(), visitor);
  follow_hooks(node.post_hooks(), visitor);

  const auto lock = try_to_lock(node);  // A backward releases what is saved under it.
  if (!lock) return;
  if (const auto* const copy = dynamic_cast<torch::autograd::CopySlices*>(&node))
    return follow_node(copy->fn, Link::kNext, visitor);
  constexpr std::string_view kGenerated = "N5torch8autograd9generated";
  std::string_view name = typeid(node).name();
  if (!name.starts_with(kGenerated)) return;
  name.remove_prefix(name.find_first_not_of("0123456789", kGenerated.size()));
  visitor.find_saved(&node, name.substr(0, name.size() - 1));
}

void follow_packed(const auto& hooks, ReferenceVisitor& visitor) {
  if constexpr (requires { hooks->retrieve_unpack_hook_data(); }) {
    if (!hooks || !is_named(*hooks, "PySavedVariableHooks")) return;
    try {
      const auto both = hooks->retrieve_unpack_hook_data();
      if (!both) return;
      visitor.link_to_python(both->first.ptr(&both->first.pyinterpreter()), Link::kSaved);
      visitor.link_to_python(both->second.ptr(&both->second.pyinterpreter()), Link::kSaved);
    } catch (const c10::Error&) {
      // Its pack hook has not returned.
    }
  }
}

void visit_saved(void* first, void* end, ReferenceVisitor& visitor) {
  const auto [data, hooks, grad_fn, accumulator, mutex] = private_members(0);
  auto* const begin = static_cast<SavedVariable*>(first);
  for (const SavedVariable& saved :
       std::span(begin, end != nullptr ? static_cast<SavedVariable*>(end) : begin + 1)) {
    follow(saved.*data, Link::kSaved, visitor);
    follow_node(saved.*grad_fn, Link::kNext, visitor);
    follow_node(saved.*accumulator, Link::kNext, visitor);
    follow_packed(saved.*hooks, visitor);
  }
}

void visit(Part part, void* object, ReferenceVisitor& visitor) {
  if (part == Part::kTensor) return visit_tensor(*static_cast<c10::TensorImpl*>(object), visitor);
  if (part == Part::kNode) return visit_node(*static_cast<Node*>(object), visitor);
  auto& storage = *static_cast<c10::StorageImpl*>(object);
  visitor.link_to_python(wrapper_of(storage), Link::kWrapper);
  if (const auto whole = extent_of(&storage)) visitor.memory(*whole);
}

void visit_wrapped(Part part, void* object, ReferenceVisitor& visitor) {
  if (object == nullptr || object == c10::UndefinedTensorImpl::singleton()) return;
  if (part == Part::kTensor && owns_its_wrapper(*static_cast<c10::TensorImpl*>(object))) return;
  if (part == Part::kStorage && owns_its_wrapper(*static_cast<c10::StorageImpl*>(object))) return;
  visitor.add_part(part, object,
                   part == Part::kTensor    ? owners_of(*static_cast<c10::TensorImpl*>(object))
                   : part == Part::kStorage ? owners_of(*static_cast<c10::StorageImpl*>(object))
                                            : owners_of(*static_cast<Node*>(object)));
  visitor.link(object, Link::kWrapped);
}

void release_parts() { std::exchange(owned(), {}); }

void without_overrides(void (*ask)(void*), void* context) {
  using Overrides = at::impl::PythonTorchFunctionTLS;
  const auto before = Overrides::get_disabled_state();
  Overrides::set_disabled_state(at::impl::ALL_DISABLED);
  ask(context);
  Overrides::set_disabled_state(before);
}

}  // namespace opmem::torch_adapter::references

// `_core.walk_torch` is given its address.
extern "C" OPMEM_API const opmem::torch_adapter::References* opmem_torch_references() noexcept {
  using namespace opmem::torch_adapter::references;
  static constexpr opmem::torch_adapter::References kAll = {visit_wrapped, visit, visit_saved,
                                                            release_parts, without_overrides};
  return &kAll;
}
