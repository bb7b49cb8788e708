#include <c10_mem/memory_reporting_info.h>
#include <opmem/detail/adapter.h>
#include <opmem/detail/library_code.h>
#include <opmem/detail/repeats.h>
#include <opmem/detail/switches.h>
#include <opmem/opmem.h>

#include "bindings.h"
#include "cell_names.h"
#include "library_files.h"
#include "numpy_adapter.h"
#include "python_stacks.h"

namespace opmem::python {
namespace {

using c10_mem::Device;
using namespace py::literals;

const void* pointer(std::uintptr_t address) { return std::bit_cast<const void*>(address); }

std::optional<Role> role_of(const std::optional<std::string>& name) {
  return name ? std::optional(parse_role(*name)) : std::nullopt;
}

void bind_profiler(py::module_& module) {
  py::class_<ProfilerOptions> options(module, "Options");
  for (const detail::Switch& each : detail::kSwitches) options.def_readonly(each.name, each.member);
  options
      .def(py::init([](const py::dict& arguments) {
             ProfilerOptions given;
             for (const detail::Switch& each : detail::kSwitches) {
               given.*each.member = py::bool_(py::object(arguments[each.name]));
             }
             if (py::bool_(py::object(arguments["explain"]))) detail::turn_on_explain(given);
             if (py::str("this").equal(py::object(arguments["threads"])))
               given.threads = Threads::kThis;
             return given;
           }),
           "arguments"_a, "Takes the switches and `threads` from the arguments of `profile`.")
      .def_readwrite("trace", &ProfilerOptions::trace)
      .def_readwrite("max_trace_bytes", &ProfilerOptions::max_trace_bytes);

  // These keep the GIL. No recording thread needs it, so they cannot deadlock, and no other Python
  // thread can fork halfway through.
  py::class_<Profiler>(module, "Profiler")
      .def(py::init<const ProfilerOptions&>(), "options"_a)
      .def("report", &Profiler::report)
      .def("step", &Profiler::step)
      .def("stop", &Profiler::stop);
  module.def(
      "load", [](const std::filesystem::path& path) { return load(path); }, "path"_a,
      py::call_guard<py::gil_scoped_release>());
}

void bind_marks(py::module_& module) {
  py::class_<RecordFunction>(module, "Scope")
      .def(py::init(
               [](const py::str& name) { return std::make_unique<RecordFunction>(text_of(name)); }),
           "name"_a)
      .def("end", &RecordFunction::end);

  struct OpenTag {
    std::optional<Tag> tag;
  };
  py::class_<OpenTag>(module, "Tag")
      .def(py::init([](const py::str& name, const std::optional<std::string>& role, bool replace) {
             auto open = std::make_unique<OpenTag>();
             open->tag.emplace(text_of(name), TagOptions{role_of(role), replace});
             return open;
           }),
           "name"_a, "role"_a, "replace"_a)
      .def("end", [](OpenTag& open) { open.tag.reset(); });

  module.def("step", &step);
  module.def(
      "begin_call", [](const py::str& name) { adapter::begin_call(text_of(name)); }, "name"_a);
  module.def(
      "count_compilation", [](const py::str& name) { adapter::count_compilation(text_of(name)); },
      "name"_a);
  module.def(
      "name_block",
      [](std::uintptr_t address, std::string_view device, const py::str& name,
         const std::optional<std::string>& role) {
        name_block(pointer(address), Device::parse(device), {text_of(name), role_of(role)});
      },
      "address"_a, "device"_a, "name"_a, "role"_a);
  module.def(
      "report_alloc",
      [](std::uintptr_t address, std::size_t size, std::string_view device, std::size_t requested) {
        c10_mem::report_alloc({pointer(address), size, Device::parse(device), requested});
      },
      "address"_a, "size"_a, "device"_a, "requested"_a);
  module.def(
      "report_free",
      [](std::uintptr_t address, std::size_t size, std::string_view device) {
        c10_mem::report_free({pointer(address), size, Device::parse(device)});
      },
      "address"_a, "size"_a, "device"_a);
}

void bind_adapter_support(py::module_& module) {
  module.def(
      "warn",
      [](std::string_view kind, const py::str& text) { adapter::warn(kind, text_of(text)); },
      "kind"_a, "message"_a);
  module.def(
      "note",
      [](std::string_view key, const py::str& value) { adapter::note(key, text_of(value)); },
      "key"_a, "value"_a);
  module.def("run_options", &adapter::run_options);
  module.def("stop_run", &adapter::stop_run);
  module.def("set_library_folders", &set_library_folders, "folders"_a);
  module.def("is_library_file", &is_library_file, "file"_a);
  module.def(
      "path_in_package",
      [](std::string_view file) { return py::bytes(std::string(detail::path_in_package(file))); },
      "file"_a);
  module.def("enable_stacks", &enable_stacks);
  module.def(
      "hide_frames", [](const py::handle& file) { hide_frames(file.ptr()); }, "file"_a);
  module.def("name_file", &name_file, "file"_a, "name"_a);
  module.def("disable_stacks", &disable_stacks);
  module.def("attach_numpy", [] {
    if (!numpy_adapter::attach()) throw py::error_already_set();
  });
  module.def("numpy_uses_default_handler", &numpy_adapter::is_default_handler_current);
}

}  // namespace

void bind_recording(py::module_& module) {
  bind_profiler(module);
  bind_marks(module);
  bind_adapter_support(module);
}

}  // namespace opmem::python
