// From PyTorch's Python objects to its native parts. The adapter is compiled without Python's
// headers, so where each thing lies is learnt from torch's own getters, once.
#pragma once

#include <Python.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "references.h"

namespace opmem::walk {

using torch_adapter::Link;
using torch_adapter::Part;
using torch_adapter::ReferenceVisitor;

class TorchObjects {
 public:
  /// All of these live as long as torch does.
  struct Classes {
    PyTypeObject* tensor;
    PyTypeObject* storage;
    PyTypeObject* context;  ///< Of a Function.
    PyTypeObject* module;
    PyTypeObject* some_node;
    PyObject* nodes;  ///< The dict of the nodes' classes, by name.
  };
  enum class Kind : std::uint8_t { kOther, kTensor, kStorage, kContext, kNode, kSaved };

  TorchObjects(const torch_adapter::References& references, const Classes& classes)
      : references(references), classes(classes) {}

  Kind kind_of(PyTypeObject* type) const;
  void visit(PyObject* object, Kind kind, ReferenceVisitor& visitor);
  void find_saved(void* node, std::string_view name, ReferenceVisitor& visitor);

  const torch_adapter::References& references;
  const Classes classes;

 private:
  /// A SavedVariable or a vector of them, inside a node or a context.
  struct SavedMember {
    const PyGetSetDef* getter = nullptr;
    std::size_t offset = 0;  // 0 until an instance has shown it.
    bool is_vector = false;
  };

  void* wrapped_by(PyObject* object, PyTypeObject* base, std::size_t& offset);
  void visit_member(SavedMember& member, PyObject* object, void* owner, std::size_t size,
                    ReferenceVisitor& visitor) const;

  std::size_t tensor_offset_ = 0;
  std::size_t storage_offset_ = 0;
  SavedMember context_member_;
  std::map<std::string, std::vector<SavedMember>, std::less<>> node_members_;
};

/// Empty until torch is profiled.
std::optional<TorchObjects>& torch_objects();

}  // namespace opmem::walk
