// Sizes, verdicts, and the ways in which a process under `opmem run` ends.
#include <opmem/detail/assertion.h>
#include <opmem/detail/child_watch.h>
#include <opmem/detail/devices.h>
#include <opmem/detail/doubts.h>
#include <opmem/detail/kept_memory.h>
#include <opmem/detail/notes.h>
#include <opmem/detail/run.h>
#include <opmem/detail/size.h>

#include "bindings.h"

namespace opmem::python {
namespace {

py::int_ bytes_of_size(const py::object& size, const std::string& name) {
  if (py::isinstance<py::str>(size)) return detail::parse_size(text_of(size), name);
  if (PyIndex_Check(size.ptr()) == 0) {
    throw py::type_error(name + " is " + text_of(py::repr(size)) +
                         ", and must be a whole number of bytes, or a size such as '20MiB'");
  }
  return py::module_::import("operator").attr("index")(size);
}

std::vector<std::string> texts_of(const std::vector<detail::Doubt>& doubts) {
  std::vector<std::string> texts;
  texts.reserve(doubts.size());
  for (const detail::Doubt& doubt : doubts) texts.push_back(detail::doubt_text(doubt));
  return texts;
}

auto judge(const Report& report, const std::vector<Report>& children, const std::string& figure,
           std::int64_t expected, const std::optional<std::string>& device,
           const std::vector<std::string>& exempt) {
  const std::map<std::string, std::int64_t Totals::*> figures = {{"net", &Totals::net},
                                                                 {"allocated", &Totals::allocated},
                                                                 {"freed", &Totals::freed},
                                                                 {"peak", &Totals::peak}};
  detail::Assertion assertion{figures.at(figure), expected, figure == "peak"};
  if (device) assertion.device = detail::device_in(report, *device);
  for (const std::string& name : exempt) assertion.exempt.push_back(c10_mem::Device::parse(name));
  const detail::Verdict verdict = detail::judge(report, assertion, children);
  py::list misses;
  for (const auto& [where, bytes, child] : verdict.misses) {
    misses.append(py::make_tuple(where.str(), bytes, child));
  }
  return std::pair(misses, texts_of(verdict.doubts));
}

void bind_child_watch(py::module_& module) {
  using detail::WatchedChild;
  py::class_<WatchedChild>(module, "WatchedChild")
      .def_readonly("pid", &WatchedChild::pid)
      .def_property_readonly("command",
                             [](const WatchedChild& of) { return py::bytes(of.command); })
      .def_readonly("has_worked", &WatchedChild::has_worked)
      .def_readonly("lacks_profiler", &WatchedChild::lacks_profiler);
  py::class_<detail::ChildWatch>(module, "ChildWatch")
      .def(py::init())
      .def("children", &detail::ChildWatch::children);
}

void bind_kept_memory(py::module_& module) {
  using detail::KeptBlocks;
  using detail::KeptMemory;
  using py::literals::operator""_a;
  py::class_<KeptBlocks>(module, "KeptBlocks")
      .def_readonly("function", &KeptBlocks::function)
      .def_readonly("size", &KeptBlocks::size)
      .def_readonly("count", &KeptBlocks::count)
      .def_readonly("scratch", &KeptBlocks::scratch);
  py::class_<KeptMemory>(module, "KeptMemory")
      .def(py::init([](const Report& report, std::string_view device, const py::str& test_file) {
             return KeptMemory(report, c10_mem::Device::parse(device), text_of(test_file));
           }),
           "report"_a, "device"_a, "test_file"_a)
      .def("is_whole", &KeptMemory::is_whole)
      .def("groups", &KeptMemory::groups)
      .def("has_made", &KeptMemory::has_made, "function"_a, "size"_a)
      .def("peak_without", &KeptMemory::peak_without, "groups"_a, "scratch"_a);
}

}  // namespace

void bind_gates(py::module_& module) {
  using c10_mem::Device;
  using py::literals::operator""_a;
  module.def("parse_size", &bytes_of_size, "size"_a, "name"_a = "size",
             "The bytes of an integer, or of a text such as '20MiB'. An error mentions `name`.");
  module.def(
      "doubts",
      [](const Report& report, const std::optional<std::string>& device, bool of_child) {
        return texts_of(detail::doubts(
            report, {.device = device ? std::optional(Device::parse(*device)) : std::nullopt,
                     .of_child = of_child}));
      },
      "report"_a, "device"_a = py::none(), "of_child"_a = false,
      "Why the report cannot prove a limit, by default on every device.");
  module.def(
      "device_name", [](std::string_view device) { return Device::parse(device).str(); },
      "device"_a);
  module.def("judge", &judge, "report"_a, "children"_a, "figure"_a, "expected"_a, "device"_a,
             "exempt"_a,
             "The misses, each a device, its bytes and a child's index; and the doubts.");
  module.def(
      "peak_of_new_blocks",
      [](const Report& report, std::string_view device) {
        return detail::peak_of_new_blocks(report, Device::parse(device));
      },
      "report"_a, "device"_a);
  bind_child_watch(module);
  bind_kept_memory(module);
  module.def("verdict_table", &detail::verdict_table);

  module.def(
      "note_failure", [](const py::str& how) { detail::note_failure(text_of(how)); }, "how"_a);
  module.def("set_exiting", &detail::set_exiting, "leaving"_a);
  module.def("expect_termination", &detail::expect_termination, "owner"_a);
}

}  // namespace opmem::python
