// Retainers, and the walk that finds them.
#include <opmem/detail/devices.h>
#include <opmem/detail/walks.h>
#include <opmem/report.h>

#include "bindings.h"
#include "walk/torch_objects.h"
#include "walk/walk.h"

namespace opmem::python {

void bind_retainers(py::module_& module) {
  using namespace py::literals;
  py::class_<Retainer>(module, "Retainer", "The blocks that one path of references keeps alive.")
      .def_readonly("path", &Retainer::path)
      .def_readonly("bytes", &Retainer::bytes)
      .def_readonly("blocks", &Retainer::blocks)
      .def_readonly("line", &Retainer::line)
      .def_readonly("reasons", &Retainer::reasons)
      .def("__repr__", [](const Retainer& of) { return of.text.substr(0, of.text.size() - 1); });
  module.def(
      "retainers",
      [](const Report& report, const std::optional<std::string>& device) {
        return report.retainers(device ? std::optional(detail::device_in(report, *device))
                                       : std::nullopt);
      },
      "report"_a, "device"_a);

  module.def(
      "walk",
      [](bool every_profile, const py::handle& exception) {
        walk::walk_now(every_profile, exception.ptr());
      },
      "every_profile"_a, "exception"_a = py::none());
  module.def("bytes_to_explain", [] { return adapter::bytes_to_explain(false); });
  module.def("take_walk_requests", &walk::take_requests, "take"_a);
  module.def("walk_if_asked", [](const py::args& /*of_collector*/) { walk::walk_if_asked(); });
  module.def(
      "walk_jax", [](const py::dict& arrays) { walk::set_jax_arrays(arrays.ptr()); }, "arrays"_a);
  module.def(
      "walk_torch",
      [](std::uintptr_t references, const py::tuple& classes, const py::dict& nodes) {
        const auto type = [&](std::size_t i) {
          return reinterpret_cast<PyTypeObject*>(classes[i].ptr());
        };
        walk::torch_objects().emplace(
            *std::bit_cast<const torch_adapter::References* (*)()>(references)(),
            walk::TorchObjects::Classes{type(0), type(1), type(2), type(3), type(4), nodes.ptr()});
      },
      "references"_a, "classes"_a, "nodes"_a);
}

}  // namespace opmem::python
