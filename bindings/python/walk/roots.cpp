#include "roots.h"

#include <opmem/detail/secrets.h>
#include <opmem/detail/walks.h>

#include <algorithm>

#include "library_files.h"

namespace opmem::walk {
namespace {

// With no lookup, which could compare with a key of the program's own class.
PyObject* value_named(PyObject* dict, const char* name) {
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value) != 0;) {
    if (PyUnicode_Check(key) && PyUnicode_CompareWithASCIIString(key, name) == 0) return value;
  }
  return nullptr;
}

PyObject* text_named(PyObject* dict, const char* name) {
  PyObject* const value = value_named(dict, name);
  return value != nullptr && PyUnicode_Check(value) ? value : nullptr;
}

// Python takes `__file__` from a script's globals as it ends, and leaves its loader.
PyObject* file_of(PyObject* globals) {
  if (PyObject* const file = text_named(globals, "__file__")) return file;
  PyObject* const loader = value_named(globals, "__loader__");
  if (loader == nullptr || class_name(loader) != "SourceFileLoader") return nullptr;
  for (const Variable& each : inline_attributes(loader)) {
    if (text_in(each.name) == "path" && PyUnicode_Check(each.value)) return each.value;
  }
  PyObject* const dict = dict_of(loader);
  return dict != nullptr ? text_named(dict, "path") : nullptr;
}

std::string path_in(PyObject* file) {
  const char* const bytes = PyUnicode_AsUTF8(file);
  if (bytes == nullptr) PyErr_Clear();
  return bytes != nullptr ? bytes : "?";
}

// "train.py: " for the user's globals, and "torch.utils." for a library's.
Root root_of_globals(PyObject* dict, PyObject* code_file) {
  PyObject* const name = text_named(dict, "__name__");
  PyObject* file = file_of(dict);
  const std::string module = name != nullptr ? text_in(name) : "<globals>";
  if (file == nullptr && module == "__main__") return {.text = "__main__: "};
  if (file == nullptr) file = code_file;
  const std::string path = file != nullptr ? path_in(file) : "";
  if (file == nullptr || python::is_library_file(path))
    return {.text = module + '.', .cost = kLibraryCost, .flags = adapter::kFromLibrary};
  std::size_t start = path.rfind('/') + 1;
  if (start > 1 && path.ends_with("/__init__.py")) start = path.rfind('/', start - 2) + 1;
  return {.text = path.substr(start) + ": "};
}

// A prompt and a notebook keep results under `_`, `_3` and `Out`.
int detour_of(const std::string& variable) {
  return variable.starts_with('_') || variable == "Out" ? 3 : (variable == "self" ? 1 : 0);
}

}  // namespace

Roots::Roots(ObjectGraph& graph, PyObject* raised)
    : graph_(graph), exceptions_(handled_exceptions()) {
  PyObject* const modules = PyImport_GetModuleDict();
  PyObject* module = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(modules, &at, nullptr, &module) != 0;) {
    if (PyModule_Check(module)) add_globals(PyModule_GetDict(module), nullptr);
  }
  for (FrameView& frame : running_frames()) add_frame(std::move(frame), true);

  std::vector<PyObject*> handled = exceptions_;
  if (raised != nullptr) {
    handled.push_back(raised);
    PyObject* const first = reinterpret_cast<PyBaseExceptionObject*>(raised)->traceback;
    for (auto* entry = reinterpret_cast<PyTracebackObject*>(first);
         entry != nullptr && PyTraceBack_Check(entry); entry = entry->tb_next) {
      auto* const frame = reinterpret_cast<PyObject*>(entry->tb_frame);
      if (frame != nullptr && !graph_.objects[graph_.add(frame)].is_root)
        add_frame(frame_in(frame), false);
      graph_.objects[graph_.add(frame)].is_root = true;
    }
  }
  for (PyObject* exception : handled) {
    graph_.add(exception);
    while (exception != nullptr && PyExceptionInstance_Check(exception) &&
           !is_being_handled(exception)) {
      handled_.push_back(exception);
      exception = reinterpret_cast<PyBaseExceptionObject*>(exception)->context;
    }
  }
}

void Roots::add_globals(PyObject* dict, PyObject* file) {
  if (dict == nullptr || !PyDict_Check(dict)) return;
  const ObjectId id = graph_.add(dict);
  if (id == 0 || graph_.objects[id].is_root) return;
  graph_.objects[id].is_root = true;
  globals_.push_back({dict, file});
}

void Roots::add_frame(FrameView frame, bool is_running) {
  if (is_running) {  // The collector leads to the variables of the others.
    add_globals(frame.globals, frame.code->co_filename);
    for (const Variable& variable : frame.variables) graph_.add(variable.value);
    if (frame.object != nullptr) graph_.objects[graph_.add(frame.object)].is_root = true;
  }
  frames_.push_back(std::move(frame));
}

bool Roots::is_being_handled(const void* exception) const {
  return std::find(handled_.begin(), handled_.end(), exception) != handled_.end();
}

std::vector<Root> Roots::among(const Holders& holders) const {
  std::vector<Root> roots;
  const auto add = [&](Root root, HolderId holder, PyObject* name) {
    const std::string variable = text_in(name);
    root.holder = holder;
    root.text += detail::is_plain_identifier(variable) ? variable : "[*]";
    root.cost += detour_of(variable);
    roots.push_back(std::move(root));
  };
  for (const auto& [dict, file] : globals_) {
    std::optional<Root> module;
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &name, &value) != 0;) {
      const HolderId holder = holders.find(value);
      if (holder == 0 || !PyUnicode_Check(name)) continue;
      if (!module) module = root_of_globals(dict, file);
      add(*module, holder, name);
    }
  }
  for (const FrameView& frame : frames_) {
    for (const auto& [name, value, is_cell] : frame.variables) {
      const HolderId holder = holders.find(value);
      if (holder == 0) continue;
      const bool is_library = python::is_library_file(path_in(frame.code->co_filename));
      add({.text = text_in(frame.code->co_name) + "(): ",
           .cost = is_library ? kLibraryCost : 0,
           .flags = static_cast<std::uint8_t>(is_library ? adapter::kFromLibrary : 0),
           .reading = is_cell ? Reading::kVariable : Reading::kItems},
          holder, name);
    }
  }
  for (PyObject* exception : exceptions_) {
    if (const HolderId holder = holders.find(exception))
      roots.push_back({holder, "sys.exception()", kOpaqueCost / 2});
  }
  return roots;
}

}  // namespace opmem::walk
