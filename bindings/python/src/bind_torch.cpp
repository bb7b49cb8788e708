// The parts of `with_modules` that run for every module and tensor of a model, in every step.
#include <opmem/detail/adapter.h>
#include <opmem/detail/model_calls.h>

#include <bit>

#include "bindings.h"

namespace opmem::python {
namespace {

using namespace py::literals;

// Passes the tensors inside containers to the adapter. It runs none of the program's Python code:
// a daemon thread that the interpreter ends there would unwind our frames without the GIL.
class TensorFinder {
 public:
  /// `found` is the address of the adapter's `opmem_torch_found`.
  TensorFinder(std::uintptr_t found, const py::type& base, py::object impl_of)
      : found_(std::bit_cast<Found>(found)), base_(base), impl_of_(std::move(impl_of)) {}

  /// Takes (value, role, path) entries, and returns those for tensors whose type is not `plain`.
  py::list find(const py::list& entries, const py::tuple& plain) const {
    py::list others;
    for (const py::handle each : entries) {
      const auto entry = py::reinterpret_borrow<py::tuple>(each);
      const py::bytes path = entry[2];
      const int role = py::int_(entry[1]);
      for_each_tensor(entry[0], [&](py::handle tensor) {
        if (is_among(Py_TYPE(tensor.ptr()), plain)) {
          found_(impl_of(tensor), role, PyBytes_AS_STRING(path.ptr()));
        } else {
          others.append(py::make_tuple(tensor, role, path));
        }
      });
    }
    return others;
  }

 private:
  using Found = void (*)(const void* tensor, int role, const char* module);
  static constexpr int kMaxDepth = 5;

  static bool is_among(const void* type, const py::tuple& types) {
    return std::any_of(types.begin(), types.end(),
                       [&](py::handle each) { return each.ptr() == type; });
  }

  // Holds a reference to each container while visiting it, since a collection may run finalizers
  // that change them.
  template <class Visit>
  void for_each_tensor(const py::object& value, const Visit& visit, int depth = kMaxDepth) const {
    PyObject* const raw = value.ptr();
    const auto enter = [&](PyObject* element) {
      if (depth > 0) for_each_tensor(py::reinterpret_borrow<py::object>(element), visit, depth - 1);
    };
    if (PyList_Check(raw) || PyTuple_Check(raw)) {
      for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(raw); ++i)
        enter(PySequence_Fast_GET_ITEM(raw, i));
    } else if (PyDict_Check(raw)) {
      PyObject* element = nullptr;
      for (Py_ssize_t at = 0; PyDict_Next(raw, &at, nullptr, &element) != 0;) enter(element);
    } else if (PyObject_TypeCheck(raw, reinterpret_cast<PyTypeObject*>(base_.ptr()))) {
      visit(value);
    }
  }

  const void* impl_of(py::handle tensor) const {
    const auto address = py::reinterpret_steal<py::object>(
        Py_TYPE(impl_of_.ptr())->tp_descr_get(impl_of_.ptr(), tensor.ptr(), nullptr));
    if (!address) throw py::error_already_set();
    return PyLong_AsVoidPtr(address.ptr());
  }

  Found found_;
  py::type base_;
  py::object impl_of_;  // A descriptor.
};

// In one call, so that no other thread runs while the list of all objects exists: a thread cannot
// finish a tuple that has a second reference, and raises SystemError.
py::list instances_of(const py::tuple& kinds) {
  const py::object get_objects = py::module_::import("gc").attr("get_objects");
  py::list found;  // Made first, since making an object may start a collection.
  const py::list objects = get_objects();
  for (const py::handle each : objects) {
    const auto is_instance = [&](py::handle kind) {
      return PyObject_TypeCheck(each.ptr(), reinterpret_cast<PyTypeObject*>(kind.ptr())) != 0;
    };
    if (std::any_of(kinds.begin(), kinds.end(), is_instance)) found.append(each);
  }
  return found;
}

// An object's own table, which no override of the program's sees us read.
py::dict attributes_of(py::handle object) {
  PyObject* const table = PyObject_GenericGetDict(object.ptr(), nullptr);
  if (table == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::dict>(table);
}

// Returns whether some profile records each call.
bool enter_module(py::handle module, const py::bytes& path, std::uint32_t depth) {
  static PyObject* const training = PyUnicode_InternFromString("training");
  static PyObject* const batch_first = PyUnicode_InternFromString("batch_first");
  static PyObject* const checkpointing = PyUnicode_InternFromString("gradient_checkpointing");
  const py::dict own = attributes_of(module);
  adapter::set_module(path);
  return adapter::enter_module({path, depth, PyDict_GetItem(own.ptr(), training) == Py_True,
                                PyDict_GetItem(own.ptr(), batch_first) == Py_False,
                                PyDict_GetItem(own.ptr(), checkpointing) == Py_True});
}

// The names and values of those whose type is exactly `type`.
py::list attributes_with_type(py::handle object, const py::type& type) {
  py::list found;
  for (const auto [name, value] : attributes_of(object)) {
    if (!py::type::handle_of(value).is(type) || !PyUnicode_CheckExact(name.ptr())) continue;
    // Owned first, since making the tuple may start a collection.
    const auto [kept_name, kept_value] = std::pair(py::reinterpret_borrow<py::object>(name),
                                                   py::reinterpret_borrow<py::object>(value));
    found.append(py::make_tuple(kept_name, kept_value));
  }
  return found;
}

}  // namespace

void bind_torch(py::module_& module) {
  bind_tensor_methods(module);
  module.def("instances_of", &instances_of, "kinds"_a);
  module.def(
      "role_code", [](std::string_view name) { return static_cast<int>(parse_role(name)); },
      "name"_a);
  module.def(
      "set_module", [](const py::bytes& path) { adapter::set_module(path); }, "path"_a);
  module.def("enter_module", &enter_module);
  module.def("leave_module", &adapter::leave_module);
  module.def("attributes_with_type", &attributes_with_type);
  module.def("forget_modules", &adapter::forget_modules);
  py::class_<TensorFinder>(module, "TensorFinder")
      .def(py::init<std::uintptr_t, const py::type&, py::object>(), "found"_a, "base"_a,
           "impl_of"_a)
      .def("find", &TensorFinder::find, "entries"_a, "plain"_a);
}

}  // namespace opmem::python
