#include <opmem/figure_names.h>

#include "bindings.h"

namespace opmem::python {
namespace {

using namespace py::literals;

void bind_figures(py::module_& module) {
  py::class_<Figures> figures(module, "Figures");
  const auto with_older_spelling = [&](std::string name, const auto& getter) {
    figures.def_property_readonly(name.c_str(), getter);
    if (const auto at = name.find("device"); at != std::string::npos) {
      figures.def_property_readonly(name.replace(at, std::strlen("device"), "cuda").c_str(),
                                    getter);
    }
  };
  detail::for_each_figure([&](const char* name, auto member) {
    with_older_spelling(name, [member](const Figures& of) { return of.*member; });
  });
  // Kernels are not timed: these are 0, as they are in PyTorch without its CUDA activity.
  for (const char* name : {"device_time", "device_time_total", "self_device_time_total"}) {
    with_older_spelling(name, [](const Figures&) { return 0.0; });
  }
}

std::string table(const std::vector<Row>& list, const TableFooter& footer,
                  const TableOptions& options) {
  Rows rows;
  rows.assign(list.begin(), list.end());
  rows.footer = footer;
  return rows.table(options);
}

}  // namespace

void bind_rows(py::module_& module) {
  bind_figures(module);

  py::class_<Row, Figures>(module, "Row", "The calls of one scope, summed.")
      .def_readonly("key", &Row::key)
      .def_readonly("count", &Row::count)
      .def_readonly("input_shapes", &Row::input_shapes)
      .def_readonly("stack", &Row::stack)
      .def_property_readonly(
          "cpu_time",
          [](const Row& row) { return row.cpu_time_total / static_cast<double>(row.count); })
      .def("__repr__", [](const Row& row) {
        return py::str("<Row {!r} count={} cpu_memory_usage={} device_memory_usage={}>")
            .format(row.key, row.count, row.cpu_memory_usage, row.device_memory_usage);
      });

  py::class_<Event, Figures>(module, "Event", "One call of a scope.", py::dynamic_attr())
      .def_readonly("id", &Event::id)
      .def_readonly("_parent_id", &Event::parent)
      .def_readonly("name", &Event::name)
      .def_readonly("key", &Event::name)
      .def_readonly("thread", &Event::thread)
      .def_readonly("start", &Event::start)
      .def_readonly("end", &Event::end)
      .def_readonly("cpu_time", &Event::cpu_time_total)
      .def_readonly("input_shapes", &Event::input_shapes)
      .def_readonly("cpu_memory_in_use", &Event::cpu_memory_in_use)
      .def_readonly("device_memory_in_use", &Event::device_memory_in_use)
      .def("_as_row",
           [](const Event& event) {
             return Row{static_cast<const Figures&>(event),
                        event.name,
                        1,
                        event.parent == 0,
                        event.input_shapes,
                        {}};
           })
      .def("__repr__", [](const Event& event) {
        return py::str("<Event {!r} start={}us cpu_memory_usage={} device_memory_usage={}>")
            .format(event.name, event.start, event.cpu_memory_usage, event.device_memory_usage);
      });

  const py::class_<TableFooter> footer(module, "TableFooter");
  module.def(
      "table",
      [](const std::vector<Row>& rows, const TableFooter& footer, const py::str& sort_by,
         int row_limit, int name_width, int shapes_width, int source_width, const py::str& header,
         bool top_level, const py::str& time_unit) {
        return table(rows, footer,
                     {text_of(sort_by), row_limit, name_width, shapes_width, source_width,
                      text_of(header), top_level, text_of(time_unit)});
      },
      "rows"_a, "footer"_a, "sort_by"_a, "row_limit"_a, "name_width"_a, "shapes_width"_a,
      "source_width"_a, "header"_a, "top_level"_a, "time_unit"_a);
  module.def("format_bytes", &format_bytes, "size"_a);
}

}  // namespace opmem::python
