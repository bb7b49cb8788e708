// Sizes, verdicts, and the ways in which a process under `opmem run` ends.
#include <opmem/detail/doubts.h>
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

}  // namespace

void bind_gates(py::module_& module) {
  using c10_mem::Device;
  using py::literals::operator""_a;
  module.def("parse_size", &bytes_of_size, "size"_a, "name"_a = "size",
             "The bytes of an integer, or of a text such as '20MiB'. An error mentions `name`.");
  module.def(
      "doubts",
      [](const Report& report, std::string_view device, bool is_limit) {
        return detail::doubts(report, {.device = Device::parse(device), .is_limit = is_limit});
      },
      "report"_a, "device"_a, "is_limit"_a);
  module.def(
      "overlooked_device",
      [](const Report& report, const std::optional<std::string>& device) {
        return detail::overlooked_device(
            report, device ? std::optional(Device::parse(*device)) : std::nullopt);
      },
      "report"_a, "device"_a);
  module.def("verdict_table", &detail::verdict_table);

  module.def(
      "note_failure", [](const py::str& how) { detail::note_failure(text_of(how)); }, "how"_a);
  module.def("set_leaving", &detail::set_leaving, "leaving"_a);
  module.def("expect_termination", &detail::expect_termination, "owner"_a);
}

}  // namespace opmem::python
