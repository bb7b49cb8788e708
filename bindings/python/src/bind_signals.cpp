// Calls that a Python signal handler cannot interrupt. Python runs handlers between any two
// bytecodes, even in a `finally`, so these cannot be written in Python.
//
// No object with a destructor is held across a call of the function: at exit, a daemon thread is
// unwound from there without the GIL.
#include <unistd.h>

#include <array>
#include <bitset>
#include <csignal>

#include "bindings.h"

namespace opmem::python {
namespace {

// The GIL guards these.
pid_t holding_process = 0;  // A child that another thread forks meanwhile holds nothing back.
std::bitset<NSIG> held_back;

// The latest exception of several, with the earlier ones as its context.
struct LatestError {
  PyObject* error = nullptr;

  void take() {
    PyObject* type = nullptr;
    PyObject* later = nullptr;
    PyObject* traceback = nullptr;
    PyErr_Fetch(&type, &later, &traceback);
    PyErr_NormalizeException(&type, &later, &traceback);
    if (traceback != nullptr) PyException_SetTraceback(later, traceback);
    Py_XDECREF(traceback);
    Py_XDECREF(type);
    if (error == later) {
      Py_DECREF(error);
    } else if (error != nullptr) {
      PyException_SetContext(later, error);
    }
    error = later;
  }

  // Takes the result of a call that matters only if it failed.
  void check(PyObject* result) {
    if (result == nullptr) take();
    Py_XDECREF(result);
  }

  PyObject* raise_or(PyObject* result) const {
    if (error == nullptr) return result;
    Py_XDECREF(result);
    PyErr_Restore(PyObject_Type(error), error, PyException_GetTraceback(error));
    return nullptr;
  }
};

PyObject* stand_in_for_handler(PyObject* handler, PyObject* arguments) {
  if (holding_process != getpid()) return PyObject_Call(handler, arguments, nullptr);
  int number = 0;
  PyObject* frame = nullptr;
  if (PyArg_ParseTuple(arguments, "iO", &number, &frame) == 0) return nullptr;
  if (number > 0 && number < NSIG) held_back.set(number);
  Py_RETURN_NONE;
}

PyMethodDef stand_in_method = {"held_back", stand_in_for_handler, METH_VARARGS, nullptr};

// `signal.getsignal` and `signal.signal`, without the Python code around them.
PyObject* get_handler = nullptr;
PyObject* set_handler = nullptr;

// False on any thread but the main one, which alone runs handlers. The system's own action stays as
// it is, with its flags and whatever a library has put in front of Python's.
bool replace_handler(int number, PyObject* handler, LatestError& latest) {
  struct sigaction action = {};
  sigaction(number, nullptr, &action);
  for (;;) {
    PyObject* const previous = PyObject_CallFunction(set_handler, "iO", number, handler);
    if (previous != nullptr) {
      Py_DECREF(previous);
      sigaction(number, &action, nullptr);
      return true;
    }
    // It runs the handlers that are due. Their exceptions have a traceback, or are no Exception.
    LatestError failure;
    failure.take();
    PyObject* const traceback = PyException_GetTraceback(failure.error);
    Py_XDECREF(traceback);
    if (traceback == nullptr && PyErr_GivenExceptionMatches(failure.error, PyExc_Exception) != 0) {
      Py_DECREF(failure.error);
      return false;
    }
    latest.check(failure.raise_or(nullptr));
  }
}

PyObject* handler_of(int number) {
  PyObject* const handler = PyObject_CallFunction(get_handler, "i", number);
  if (handler == nullptr) PyErr_Clear();
  return handler;
}

using StandIns = std::array<PyObject*, NSIG>;

void hold_signals(StandIns& stand_ins, LatestError& latest) {
  holding_process = getpid();
  held_back.reset();
  for (int number = 1; number < NSIG; ++number) {
    PyObject* const handler = handler_of(number);
    if (handler != nullptr && PyCallable_Check(handler) != 0)
      stand_ins[number] = PyCFunction_New(&stand_in_method, handler);
    Py_XDECREF(handler);
    if (PyErr_Occurred() != nullptr) latest.take();
    if (stand_ins[number] != nullptr && !replace_handler(number, stand_ins[number], latest))
      Py_CLEAR(stand_ins[number]);
  }
}

void release_signals(const StandIns& stand_ins, LatestError& latest) {
  for (int number = 1; number < NSIG; ++number) {
    if (stand_ins[number] == nullptr) continue;
    PyObject* const current = handler_of(number);
    if (current == stand_ins[number]) replace_handler(number, PyCFunction_GetSelf(current), latest);
    Py_XDECREF(current);
  }
  holding_process = 0;
  // Called directly: a signal that was sent again would reach asyncio's wakeup file twice.
  const std::bitset<NSIG> due = held_back;
  for (int number = 1; number < NSIG; ++number) {
    if (stand_ins[number] == nullptr) continue;
    if (due[number]) {
      auto* const frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
      latest.check(PyObject_CallFunction(PyCFunction_GetSelf(stand_ins[number]), "iO", number,
                                         frame != nullptr ? frame : Py_None));
    }
    Py_DECREF(stand_ins[number]);
  }
}

// uninterrupted(function, *arguments)
PyObject* uninterrupted(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  if (count < 1) return PyErr_Format(PyExc_TypeError, "uninterrupted() takes a function");
  LatestError latest;
  StandIns stand_ins = {};
  bool is_holding = holding_process != getpid();
  if (is_holding) hold_signals(stand_ins, latest);
  if (is_holding && stand_ins == StandIns{}) {
    is_holding = false;
    holding_process = 0;
  }
  PyObject* const result = PyObject_Vectorcall(arguments[0], arguments + 1, count - 1, nullptr);
  if (result == nullptr) latest.take();
  if (is_holding) release_signals(stand_ins, latest);
  return latest.raise_or(result);
}

// call_or_undo(method, undo, self, *arguments)
PyObject* call_or_undo(PyObject* module, PyObject* const* arguments, Py_ssize_t count) {
  if (count < 3) return PyErr_Format(PyExc_TypeError, "this method needs its object");
  PyObject* const result = PyObject_Vectorcall(arguments[0], arguments + 2, count - 2, nullptr);
  if (result != nullptr) return result;
  LatestError latest;
  latest.take();
  const std::array undo = {arguments[1], arguments[2], latest.error};
  latest.check(uninterrupted(module, undo.data(), undo.size()));
  return latest.raise_or(nullptr);
}

PyObject* as_method(PyObject* /*module*/, PyObject* callable) {
  return PyInstanceMethod_New(callable);
}

std::array<PyMethodDef, 4> signal_functions = {
    {{"uninterrupted", std::bit_cast<PyCFunction>(&uninterrupted), METH_FASTCALL,
      "Calls a function. Signal handlers that become due run after it, once each."},
     {"call_or_undo", std::bit_cast<PyCFunction>(&call_or_undo), METH_FASTCALL,
      "Calls a method. If that raises, calls `undo(self, error)` uninterrupted."},
     {"as_method", &as_method, METH_O, "Lets any callable bind to an object, as a function does."},
     {}}};

}  // namespace

void bind_signals(py::module_& module) {
  const py::module_ signals = py::module_::import("_signal");
  get_handler = py::object(signals.attr("getsignal")).release().ptr();
  set_handler = py::object(signals.attr("signal")).release().ptr();
  if (PyModule_AddFunctions(module.ptr(), signal_functions.data()) != 0)
    throw py::error_already_set();
}

}  // namespace opmem::python
