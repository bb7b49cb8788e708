// Counts how often each line of the user's code begins, so that `opmem fit` can name what never
// ran. A trace function in Python would copy each frame's variables, and so keep tensors alive.
#include <unistd.h>

#include <unordered_map>

#include "bindings.h"
#include "library_files.h"

// After Python.h, which it needs.
#include <frameobject.h>

namespace opmem::python {
namespace {

struct FileLines {
  py::object name;  // Owned, so that its address is not reused.
  bool is_library = false;
  std::unordered_map<int, std::int64_t> counts = {};
};

struct LineAction {
  py::str file;
  int line = 0;
  py::object action;
};

struct LineCounts {
  std::vector<LineAction> actions;
  std::unordered_map<PyObject*, FileLines> files;  // By the address of the name.
  py::str lines_attribute{"f_trace_lines"};
  PyThreadState* thread = nullptr;
  const void* outermost = nullptr;  // The main thread's frame, until it ends.
  bool has_returned = false;        // It did so with no exception.
};

LineCounts& line_counts() {
  static auto* const counts = new LineCounts;  // Never destroyed: Python may be gone by then.
  return *counts;
}

int count_line(PyObject* /*unused*/, PyFrameObject* frame, int event, PyObject* argument) {
  if (event == PyTrace_RETURN && frame == line_counts().outermost) {
    line_counts().outermost = nullptr;
    line_counts().has_returned = argument != nullptr;
  }
  if (event != PyTrace_CALL && event != PyTrace_LINE) return 0;
  PyCodeObject* const code = PyFrame_GetCode(frame);
  PyObject* const name = code->co_filename;
  Py_DECREF(code);
  const auto [file, is_new] = line_counts().files.try_emplace(name);
  if (is_new) {
    const auto text = py::reinterpret_borrow<py::str>(name);
    file->second = {text, is_library_file(text_of(text))};
  }
  if (file->second.is_library) {
    return PyObject_SetAttr(reinterpret_cast<PyObject*>(frame), line_counts().lines_attribute.ptr(),
                            Py_False);
  }
  if (event != PyTrace_LINE) return 0;
  const int line = PyFrame_GetLineNumber(frame);
  ++file->second.counts[line];
  for (const LineAction& each : line_counts().actions) {
    if (each.line != line || PyUnicode_Compare(each.file.ptr(), name) != 0) continue;
    if (!py::reinterpret_steal<py::object>(PyObject_CallNoArgs(each.action.ptr()))) return -1;
  }
  return 0;
}

// On this thread, unless a debugger or a coverage tool is there.
void start_counting_lines() {
  if (PyThreadState_Get()->c_tracefunc != nullptr) return;
  line_counts().thread = PyThreadState_Get();
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame && !frame.attr("f_back").is_none()) frame = frame.attr("f_back");
  if (gettid() == getpid()) line_counts().outermost = frame.ptr();
  PyEval_SetTrace(count_line, nullptr);
}

// Before each run of that line, while lines are counted. The action may not call this.
void call_at_line(py::str file, int line, py::object action) {
  line_counts().actions.push_back({std::move(file), line, std::move(action)});
}

// Empty if the counting has not lasted, as the counts would then lack lines that ran.
std::vector<std::tuple<py::object, int, std::int64_t>> counted_lines() {
  std::vector<std::tuple<py::object, int, std::int64_t>> lines;
  PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
  while (thread != nullptr && thread != line_counts().thread) thread = PyThreadState_Next(thread);
  if (thread == nullptr || thread->c_tracefunc != count_line) return lines;
  for (const auto& [address, file] : line_counts().files) {
    for (const auto& [line, count] : file.counts) lines.emplace_back(file.name, line, count);
  }
  return lines;
}

}  // namespace

void bind_line_counts(py::module_& module) {
  module.def("start_counting_lines", &start_counting_lines);
  module.def("call_at_line", &call_at_line);
  module.def("has_main_returned", [] { return line_counts().has_returned; });
  module.def("counted_lines", &counted_lines);
}

}  // namespace opmem::python
