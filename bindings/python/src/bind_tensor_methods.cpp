// Tells the PyTorch adapter of calls to methods that read a tensor with no op, such as `tolist`.
//
// A wrapper in Python would be another object, and torch.compile and `__torch_function__` know a
// method by its identity. So each descriptor stays, and is pointed at a copy of its definition.
#include <array>
#include <bit>
#include <utility>

#include "bindings.h"

namespace opmem::python {
namespace {

using namespace py::literals;

/// The adapter's side: it calls `address_of(object, context)` where no override of the program's
/// can run.
using AddressOf = void* (*)(void* object, void* context);
using OnRead = void (*)(AddressOf address_of, void* object, void* context);

// Its references are never dropped: a bound method that was made meanwhile keeps using `copy`.
struct WatchedMethod {
  PyMethodDescrObject* descriptor = nullptr;
  PyMethodDef* original = nullptr;
  PyMethodDef copy = {};
  PyObject* address_getter = nullptr;
  OnRead on_read = nullptr;
};

constexpr std::size_t kMaxWatchedMethods = 12;
constinit std::array<WatchedMethod, kMaxWatchedMethods> watched_methods;  // Under the GIL.

void* address_of_object(void* object, void* getter) {
  auto* const descriptor = static_cast<PyObject*>(getter);
  PyObject* const number =
      Py_TYPE(descriptor)->tp_descr_get(descriptor, static_cast<PyObject*>(object), nullptr);
  void* const address = number != nullptr ? PyLong_AsVoidPtr(number) : nullptr;
  Py_XDECREF(number);
  PyErr_Clear();  // The method itself has succeeded.
  return address;
}

// Holds nothing with a destructor: the interpreter may end a daemon thread inside the method.
template <std::size_t Index, class... Arguments>
PyObject* call_watched(PyObject* self, Arguments... arguments) {
  const WatchedMethod& method = watched_methods[Index];
  PyObject* const result = std::bit_cast<PyObject* (*)(PyObject*, Arguments...)>(
      method.original->ml_meth)(self, arguments...);
  if (result != nullptr) method.on_read(&address_of_object, self, method.address_getter);
  return result;
}

// Null for a calling convention that none of these methods has had.
template <std::size_t... Indices>
PyCFunction replacement_for(std::size_t index, int flags, std::index_sequence<Indices...>) {
  if (flags == METH_NOARGS || flags == METH_O || flags == METH_VARARGS)
    return std::array{&call_watched<Indices, PyObject*>...}[index];
  if (flags != (METH_VARARGS | METH_KEYWORDS)) return nullptr;
  return std::bit_cast<PyCFunction>(
      std::array{&call_watched<Indices, PyObject*, PyObject*>...}[index]);
}

bool watch_method(const py::object& method, const py::object& address_getter,
                  std::uintptr_t on_read) {
  if (!Py_IS_TYPE(method.ptr(), &PyMethodDescr_Type)) return false;
  auto* const descriptor = reinterpret_cast<PyMethodDescrObject*>(method.ptr());
  for (std::size_t index = 0; index < kMaxWatchedMethods; ++index) {
    WatchedMethod& entry = watched_methods[index];
    if (entry.descriptor == nullptr) {
      PyMethodDef copy = *descriptor->d_method;
      copy.ml_meth =
          replacement_for(index, copy.ml_flags, std::make_index_sequence<kMaxWatchedMethods>());
      if (copy.ml_meth == nullptr) return false;
      method.inc_ref();
      entry = {descriptor, descriptor->d_method, copy, address_getter.inc_ref().ptr(),
               std::bit_cast<OnRead>(on_read)};
    }
    if (entry.descriptor != descriptor) continue;
    descriptor->d_method = &entry.copy;
    return true;
  }
  return false;
}

void unwatch_methods() {
  for (const WatchedMethod& entry : watched_methods) {
    if (entry.descriptor != nullptr) entry.descriptor->d_method = entry.original;
  }
}

}  // namespace

void bind_tensor_methods(py::module_& module) {
  module.def("watch_method", &watch_method, "method"_a, "address_getter"_a, "on_read"_a);
  module.def("unwatch_methods", &unwatch_methods);
}

}  // namespace opmem::python
