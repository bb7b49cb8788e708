#include "torch_objects.h"

#include <pybind11/pybind11.h>

#include <array>

namespace opmem::walk {
namespace {

std::vector<const PyGetSetDef*> getters_of(PyTypeObject* type, std::string_view prefix) {
  std::vector<const PyGetSetDef*> getters;
  for (const PyGetSetDef* each = type->tp_getset; each != nullptr && each->name != nullptr;
       ++each) {
    if (std::string_view(each->name).starts_with(prefix)) getters.push_back(each);
  }
  return getters;
}

void*& word_at(void* object, std::size_t offset) {
  return static_cast<void**>(object)[offset / sizeof(void*)];
}

// 0 if it has no such word.
std::size_t offset_of(const void* word, void* object, std::size_t size) {
  for (std::size_t offset = sizeof(void*); word != nullptr && offset < size;
       offset += sizeof word) {
    if (word_at(object, offset) == word) return offset;
  }
  return 0;
}

// A node's Python object, and pybind11's for a SavedVariable, both begin with its address.
void* first_member(PyObject* object) { return word_at(object, sizeof(PyObject)); }

}  // namespace

std::optional<TorchObjects>& torch_objects() {
  static auto* const objects = new std::optional<TorchObjects>;
  return *objects;
}

TorchObjects::Kind TorchObjects::kind_of(PyTypeObject* type) const {
  if (type->tp_dealloc == classes.some_node->tp_dealloc) return Kind::kNode;
  if (type->tp_name == std::string_view("torch._C._autograd.SavedTensor")) return Kind::kSaved;
  for (; type != nullptr; type = type->tp_base) {
    if (type == classes.tensor) return Kind::kTensor;
    if (type == classes.storage) return Kind::kStorage;
    if (type == classes.context) return Kind::kContext;
  }
  return Kind::kOther;
}

void* TorchObjects::wrapped_by(PyObject* object, PyTypeObject* base, std::size_t& offset) {
  if (offset == 0) {
    struct Question {
      PyObject* object;
      std::vector<const PyGetSetDef*> getters;
      PyObject* answer;
    } question{object, getters_of(base, "_cdata"), nullptr};
    if (question.getters.empty()) return nullptr;
    references.without_overrides(
        [](void* context) {
          auto& asked = *static_cast<Question*>(context);
          asked.answer = asked.getters[0]->get(asked.object, nullptr);
        },
        &question);
    if (question.answer != nullptr)
      offset = offset_of(PyLong_AsVoidPtr(question.answer), object, base->tp_basicsize);
    Py_XDECREF(question.answer);
    PyErr_Clear();
  }
  return offset != 0 ? word_at(object, offset) : nullptr;
}

void TorchObjects::visit(PyObject* object, Kind kind, ReferenceVisitor& visitor) {
  switch (kind) {
    case Kind::kTensor:
      return references.visit_wrapped(Part::kTensor,
                                      wrapped_by(object, classes.tensor, tensor_offset_), visitor);
    case Kind::kStorage:
      return references.visit_wrapped(
          Part::kStorage, wrapped_by(object, classes.storage, storage_offset_), visitor);
    case Kind::kNode:
      return references.visit_wrapped(Part::kNode, first_member(object), visitor);
    case Kind::kSaved: {  // A checkpoint's input. One that only refers to a node's may be stale.
      const auto& instance = *reinterpret_cast<pybind11::detail::instance*>(object);
      if (instance.owned && instance.simple_layout && instance.simple_holder_constructed)
        references.visit_saved(first_member(object), nullptr, visitor);
      return;
    }
    case Kind::kContext:
      if (context_member_.getter == nullptr) {
        const auto getters = getters_of(classes.context, "_raw_saved_tensors");
        if (getters.empty()) return;
        context_member_.getter = getters[0];
      }
      return visit_member(context_member_, object, object, classes.context->tp_basicsize, visitor);
    case Kind::kOther:
      return;
  }
}

// A `_raw_saved_` getter refers to the member where it lies, and unpacks nothing.
void TorchObjects::visit_member(SavedMember& member, PyObject* object, void* owner,
                                std::size_t size, ReferenceVisitor& visitor) const {
  if (member.offset == 0) {
    PyObject* const raw = member.getter->get(object, nullptr);
    if (raw == nullptr) return PyErr_Clear();  // It has been released.
    member.is_vector = PyTuple_Check(raw);
    if (!member.is_vector && raw != Py_None) {
      const auto offset = static_cast<std::size_t>(static_cast<char*>(first_member(raw)) -
                                                   static_cast<char*>(owner));
      member.offset = offset < size ? offset : 0;
    } else if (member.is_vector && PyTuple_GET_SIZE(raw) > 0) {
      member.offset = offset_of(first_member(PyTuple_GET_ITEM(raw, 0)), owner, size);
    }
    Py_DECREF(raw);
    if (member.offset == 0) return;
  }
  void** const place = &word_at(owner, member.offset);
  if (!member.is_vector) return references.visit_saved(place, nullptr, visitor);
  if (place[0] != place[1]) references.visit_saved(place[0], place[1], visitor);
}

void TorchObjects::find_saved(void* node, std::string_view name, ReferenceVisitor& visitor) {
  constexpr std::size_t kLargestNode = 4096;
  auto members = node_members_.find(name);
  if (members == node_members_.end()) {
    members = node_members_.try_emplace(std::string(name)).first;
    PyObject* const type = PyDict_GetItemString(classes.nodes, members->first.c_str());
    if (type == nullptr || !PyType_Check(type)) return;
    for (const auto* getter : getters_of(reinterpret_cast<PyTypeObject*>(type), "_raw_saved_"))
      members->second.push_back({getter});
  }
  // The getters read only the node's address. A real Python object would stay with the node.
  struct {
    PyObject head;
    std::array<void*, 2> pointer;
  } stand_in = {{}, {node, nullptr}};
  for (SavedMember& member : members->second)
    visit_member(member, &stand_in.head, node, kLargestNode, visitor);
}

}  // namespace opmem::walk
