// The parts of `with_modules` that run for every module and tensor of a model, in every step.
#include <opmem/detail/adapter.h>
#include <opmem/detail/model_calls.h>

#include <bit>
#include <unordered_set>

#include "bindings.h"

namespace opmem::python {
namespace {

using namespace py::literals;

// An object's own table, which no override of the program's sees us read.
py::dict attributes_of(py::handle object) {
  PyObject* const table = PyObject_GenericGetDict(object.ptr(), nullptr);
  if (table == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::dict>(table);
}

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

  /// A hash of which modules and tensors a model has, and under which names. It is 0 unless the
  /// adapter's `opmem_torch_is_found`, at the address `is_found`, knows all of the tensors.
  std::uint64_t fingerprint(const py::object& model, std::uintptr_t is_found) const {
    static const std::array<std::pair<PyObject*, std::optional<Role>>, 3> kTables = {{
        {PyUnicode_InternFromString("_modules"), std::nullopt},
        {PyUnicode_InternFromString("_parameters"), Role::kParameter},
        {PyUnicode_InternFromString("_buffers"), Role::kBuffer},
    }};
    std::uint64_t hash = 1;
    std::unordered_set<PyObject*> parents;
    for (std::vector<py::object> pending = {model}; !pending.empty();) {
      const py::object module = std::move(pending.back());
      pending.pop_back();
      const py::dict own = attributes_of(module);
      for (const auto& [name, role] : kTables) {
        PyObject* const table = PyDict_GetItem(own.ptr(), name);
        if (table == nullptr || !PyDict_Check(table)) return 0;
        if (!role && PyDict_GET_SIZE(table) != 0 && !parents.insert(module.ptr()).second) break;
        for (const auto [key, value] : py::reinterpret_borrow<py::dict>(table)) {
          for (const py::handle each : {py::handle(module), key, value})
            hash = hash * 0x100000001B3 + std::bit_cast<std::uintptr_t>(each.ptr());
          if (value.is_none()) continue;
          if (!role) {
            pending.push_back(py::reinterpret_borrow<py::object>(value));
          } else if (!is_tensor(value) ||
                     !std::bit_cast<IsFound>(is_found)(impl_of(value), static_cast<int>(*role))) {
            return 0;
          }
        }
      }
    }
    return hash;
  }

 private:
  using IsFound = bool (*)(const void* tensor, int role);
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
    } else if (is_tensor(value)) {
      visit(value);
    }
  }

  bool is_tensor(py::handle value) const {
    return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(base_.ptr())) != 0;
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

// Returns the names and values of the module's attributes whose type is exactly `type`.
py::list leave_module(py::handle module, std::uint32_t depth, bool raised, const py::bytes& caller,
                      const py::type& type) {
  adapter::set_module(caller);
  adapter::leave_module(depth, raised);
  py::list found;
  for (const auto [name, value] : attributes_of(module)) {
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
  module.def("enter_module", &enter_module);
  module.def("leave_module", &leave_module);
  module.def("forget_modules", &adapter::forget_modules);
  py::class_<TensorFinder>(module, "TensorFinder")
      .def(py::init<std::uintptr_t, const py::type&, py::object>(), "found"_a, "base"_a,
           "impl_of"_a)
      .def("find", &TensorFinder::find, "entries"_a, "plain"_a)
      .def("fingerprint", &TensorFinder::fingerprint, "model"_a, "is_found"_a);
}

}  // namespace opmem::python
