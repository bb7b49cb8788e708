#include <opmem/detail/figure_names.h>

#include <cmath>

#include "bindings.h"

namespace opmem::python {
namespace {

using namespace py::literals;

// A row or an event pickles as a call of its class with its fields by name, and its __dict__.
template <class Visit>
void for_each_field(const Row& /*kind*/, Visit&& visit) {
  detail::for_each_figure(visit);
  visit("key", &Row::key);
  visit("count", &Row::count);
  visit("top_level", &Row::top_level);
  visit("input_shapes", &Row::input_shapes);
  visit("stack", &Row::stack);
}

template <class Visit>
void for_each_field(const Event& /*kind*/, Visit&& visit) {
  detail::for_each_figure(visit);
  visit("id", &Event::id);
  visit("parent", &Event::parent);
  visit("name", &Event::name);
  visit("thread", &Event::thread);
  visit("start", &Event::start);
  visit("end", &Event::end);
  visit("input_shapes", &Event::input_shapes);
  visit("cpu_memory_in_use", &Event::cpu_memory_in_use);
  visit("device_memory_in_use", &Event::device_memory_in_use);
}

template <class Item>
Item from_fields(const py::dict& fields) {
  Item item;
  for_each_field(item, [&](const char* name, auto member) {
    using Field = std::remove_reference_t<decltype(item.*member)>;
    if (fields.contains(name)) item.*member = py::cast<Field>(fields[name]);
  });
  return item;
}

template <class Item>
py::tuple reduce_item(const py::object& self) {
  const auto& item = self.cast<const Item&>();
  py::dict fields;
  for_each_field(item, [&](const char* name, auto member) { fields[name] = item.*member; });
  return py::make_tuple(py::type::of(self), py::make_tuple(fields), self.attr("__dict__"));
}

using FooterPeaks = std::vector<std::tuple<std::string, std::int64_t, std::int64_t>>;
using FooterWarnings = std::vector<std::pair<std::string, std::string>>;

void bind_footer(py::module_& module) {
  py::class_<TableFooter>(module, "TableFooter")
      .def(py::init([](const FooterPeaks& peaks, const FooterWarnings& warnings,
                       const std::string& virtual_gpu) {
        TableFooter footer;
        footer.virtual_gpu = virtual_gpu;
        for (const auto& [device, bytes, planned] : peaks)
          footer.peaks.push_back({c10_mem::Device::parse(device), bytes, planned});
        for (const auto& [kind, message] : warnings) footer.warnings.push_back({kind, message});
        return footer;
      }))
      .def_readonly("virtual_gpu", &TableFooter::virtual_gpu)
      .def("__reduce__", [](const TableFooter& footer) {
        FooterPeaks peaks;
        FooterWarnings warnings;
        for (const TableFooter::Peak& peak : footer.peaks)
          peaks.emplace_back(peak.device.str(), peak.bytes, peak.planned_bytes);
        for (const Warning& warning : footer.warnings)
          warnings.emplace_back(warning.kind, warning.message);
        return py::make_tuple(py::type::of<TableFooter>(),
                              py::make_tuple(peaks, warnings, footer.virtual_gpu));
      });
}

// Times add as whole nanoseconds, as in the profile's own rows.
double sum(double microseconds, double more) {
  return (std::round(microseconds * 1000) + std::round(more * 1000)) / 1000;
}
std::int64_t sum(std::int64_t bytes, std::int64_t more) { return bytes + more; }

// A `nested` call is inside another of the row's, whose totals already hold it.
void add_to_row(Row& row, const Row& other, bool nested) {
  row.count += other.count;
  row.top_level |= other.top_level;
  detail::for_each_figure([&](std::string_view name, auto member) {
    if (name.ends_with("_peak")) {
      row.*member = std::max(row.*member, other.*member);
    } else if (!nested || name.starts_with("self_")) {
      row.*member = sum(row.*member, other.*member);
    }
  });
}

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

  py::class_<Row, Figures>(module, "Row", "The calls of one scope, summed.", py::dynamic_attr())
      .def(py::init(&from_fields<Row>), "fields"_a)
      .def("__reduce__", &reduce_item<Row>)
      .def_readwrite("key", &Row::key)
      .def_readonly("count", &Row::count)
      .def_readonly("input_shapes", &Row::input_shapes)
      .def_readonly("stack", &Row::stack)
      .def_property_readonly(
          "cpu_time",
          [](const Row& row) {
            return row.count == 0 ? 0 : row.cpu_time_total / static_cast<double>(row.count);
          })
      .def("__repr__", [](const Row& row) {
        return py::str("<Row {!r} count={} cpu_memory_usage={} device_memory_usage={}>")
            .format(row.key, row.count, row.cpu_memory_usage, row.device_memory_usage);
      });

  py::class_<Event, Figures>(module, "Event", "One call of a scope.", py::dynamic_attr())
      .def(py::init(&from_fields<Event>), "fields"_a)
      .def("__reduce__", &reduce_item<Event>)
      .def_readonly("id", &Event::id)
      .def_readonly("_parent_id", &Event::parent)
      .def_readwrite("name", &Event::name)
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

  module.def(
      "empty_row",
      [](const py::str& key, const Shapes& shapes, const std::vector<std::string>& stack) {
        return Row{{}, text_of(key), 0, false, shapes, stack};
      },
      "key"_a, "input_shapes"_a, "stack"_a);
  module.def("add_to_row", &add_to_row, "row"_a, "other"_a, "nested"_a);

  bind_footer(module);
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
