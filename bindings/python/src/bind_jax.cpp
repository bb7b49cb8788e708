// What the JAX adapter's Python side calls.
#include <c10_mem/memory_reporting_info.h>
#include <opmem/detail/model_calls.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "bindings.h"
#include "cell_names.h"
#include "library_files.h"
#include "plan.h"

namespace opmem::python {
namespace {

using adapter::Execution;
using adapter::Plan;
using c10_mem::Device;
using namespace py::literals;

using Stack = std::vector<std::tuple<py::str, py::str, int>>;
using Where = std::tuple<std::uintptr_t, std::size_t, std::string>;

std::vector<adapter::FrameInfo> frames_of(const Stack& stack) {
  std::vector<adapter::FrameInfo> frames;
  for (const auto& [file, function, line] : stack)
    frames.push_back({text_of(file), text_of(function), line});
  return frames;
}

adapter::Storage storage_at(const Where& where) {
  const auto& [address, size, device] = where;
  return {std::bit_cast<const void*>(address), size, Device::parse(device)};
}

// Frees its block as it dies, which runs no Python code.
class ArrayBlock {
 public:
  ArrayBlock(const Where& where, bool planned) : storage_(storage_at(where)), planned_(planned) {}
  ArrayBlock(const ArrayBlock&) = delete;
  ArrayBlock& operator=(const ArrayBlock&) = delete;
  ~ArrayBlock() {
    if (!left_live_) free_array(storage_, planned_);
  }

  void found() const { found_array(storage_, planned_); }
  void label(std::string_view role) const { label_array(storage_, planned_, parse_role(role)); }
  auto where() const {
    return std::tuple(std::bit_cast<std::uintptr_t>(storage_.address), storage_.size,
                      storage_.device.str(), planned_);
  }
  void take(std::uint32_t function, std::string_view parameter) const {
    adapter::state_fact(storage_, {adapter::Fact::kArgument, function, parameter, planned_});
  }
  void leave_live() { left_live_ = true; }

 private:
  adapter::Storage storage_;
  bool planned_;
  bool left_live_ = false;
};

Plan read_plan(const py::str& name, std::string_view hlo, std::string_view assignment,
               const Stack& compiled_under) {
  Plan plan =
      jax_adapter::make_plan(text_of(name), jax_adapter::read_module(hlo),
                             jax_adapter::read_assignment(assignment), frames_of(compiled_under));
  for (Plan::Frame& frame : plan.frames) {
    frame.info.library = is_library_file(frame.info.file);
    frame.info.file = shown_file(frame.info.file);
  }
  return plan;
}

using RolesByPlace = std::map<std::int64_t, std::string>;

void set_roles(Plan& plan, const RolesByPlace& arguments, const RolesByPlace& results) {
  for (std::size_t i = 0; i < plan.arguments + plan.results; ++i) {
    const RolesByPlace& roles = i < plan.arguments ? arguments : results;
    if (const auto role = roles.find(plan.buffers[i].place); role != roles.end())
      plan.buffers[i].role = parse_role(role->second);
  }
}

}  // namespace

void bind_jax(py::module_& module) {
  py::class_<Plan>(module, "Plan")
      .def(py::init([](const py::str& name) {
             Plan plan;
             plan.name = text_of(name);
             return plan;
           }),
           "name"_a)
      .def(py::init(&read_plan), "name"_a, "hlo"_a, "assignment"_a, "compiled_under"_a)
      .def(py::init([](const py::str& name, std::string_view dump, const Stack& compiled_under) {
             const auto [hlo, assignment] = jax_adapter::split_dump(dump);
             return read_plan(name, hlo, assignment, compiled_under);
           }),
           "name"_a, "dump"_a, "compiled_under"_a)
      .def("set_roles", &set_roles, "arguments"_a, "results"_a)
      .def(
          "dry_run",
          [](const Plan& plan, std::string_view device) {
            return dry_run(plan, Device::parse(device));
          },
          "device"_a);

  py::class_<Execution>(module, "Execution")
      .def(py::init([](const Plan& plan, const std::vector<std::string>& names) {
             std::vector<Device> devices(names.size());
             std::transform(names.begin(), names.end(), devices.begin(), Device::parse);
             return std::make_unique<Execution>(plan, std::move(devices));
           }),
           "plan"_a, "devices"_a, py::keep_alive<1, 2>())
      .def("results",
           [](const Execution& execution) {
             std::vector<Where> blocks;
             for (const adapter::Storage& result : execution.results()) {
               blocks.emplace_back(std::bit_cast<std::uintptr_t>(result.address), result.size,
                                   result.device.str());
             }
             return blocks;
           })
      .def("launch", &Execution::launch)
      .def("end", &Execution::end);

  py::class_<ArrayBlock>(module, "ArrayBlock")
      .def(py::init<const Where&, bool>(), "block"_a, "planned"_a)
      .def_property_readonly("where", &ArrayBlock::where)
      .def("found", &ArrayBlock::found)
      .def("label", &ArrayBlock::label, "role"_a)
      .def("take", &ArrayBlock::take, "function"_a, "parameter"_a)
      .def("leave_live", &ArrayBlock::leave_live);

  module.def(
      "report_out_of_memory",
      [](std::size_t size, std::string_view device) {
        c10_mem::report_out_of_memory({size, Device::parse(device)});
      },
      "size"_a, "device"_a);
  module.def(
      "export_equations",
      [](const std::vector<std::tuple<py::str, std::int64_t, Stack>>& given,
         const std::filesystem::path& path) {
        std::vector<adapter::Equation> equations;
        equations.reserve(given.size());
        for (const auto& [primitive, bytes, stack] : given)
          equations.push_back({text_of(primitive), bytes, frames_of(stack)});
        export_equations(equations, path);
      },
      "equations"_a, "path"_a);
}

}  // namespace opmem::python
