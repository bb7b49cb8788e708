// The tags are the field numbers of xla/service/hlo.proto and xla/xla_data.proto.
#include "hlo.h"

#include <c10_mem/allocation.h>

#include <algorithm>
#include <protozero/pbf_reader.hpp>

namespace opmem::jax_adapter {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

// A field, read only as the type that it has on the wire, which protozero leaves unchecked.
class Field {
 public:
  explicit Field(pbf_reader& reader) : tag(reader.tag()) {
    if (reader.wire_type() == pbf_wire_type::varint) {
      number_ = reader.get_int64();
    } else if (reader.wire_type() == pbf_wire_type::length_delimited) {
      const protozero::data_view view = reader.get_view();
      bytes = {view.data(), view.size()};
    } else {
      reader.skip();
    }
  }

  Id id() const { return number_.value_or(0); }
  bool flag() const { return id() != 0; }
  std::size_t size() const {
    if (static_cast<std::size_t>(id()) > c10_mem::kMaxBlockSize) {
      throw std::length_error("a buffer is larger than 128 TiB");
    }
    return static_cast<std::size_t>(id());
  }
  // A repeated number comes packed, or one at a time.
  void append_to(std::vector<Id>& numbers) const {
    if (number_) numbers.push_back(*number_);
    const char* const end = bytes.data() + bytes.size();
    for (const char* next = bytes.data(); next != end;) {
      numbers.push_back(static_cast<Id>(protozero::decode_varint(&next, end)));
    }
  }

  std::uint32_t tag;
  std::string_view bytes;

 private:
  std::optional<Id> number_;
};

std::vector<Field> fields_of(std::string_view message) {
  std::vector<Field> fields;
  for (pbf_reader reader(message.data(), message.size()); reader.next();)
    fields.emplace_back(reader);
  return fields;
}

Shape read_shape(std::string_view message) {
  Shape shape;
  for (const Field& field : fields_of(message)) {
    if (field.tag == 2) shape.element_type = static_cast<int>(field.id());
    if (field.tag == 3) field.append_to(shape.extents);
    if (field.tag == 4) shape.elements.push_back(read_shape(field.bytes));
  }
  return shape;
}

Id read_instruction(std::string_view message, Module& module) {
  Id id = 0;
  Instruction instruction;
  for (const Field& field : fields_of(message)) {
    if (field.tag == 2) instruction.opcode = field.bytes;
    if (field.tag == 3) instruction.shape = read_shape(field.bytes);
    if (field.tag == 9 || field.tag == 13) instruction.number = field.id();
    if (field.tag == 35) id = field.id();
    if (field.tag == 36) field.append_to(instruction.operands);
    if (field.tag == 38) field.append_to(instruction.callees);
    if (field.tag != 7) continue;
    for (const Field& metadata : fields_of(field.bytes)) {
      if (metadata.tag == 2) instruction.op_name = metadata.bytes;
      if (metadata.tag == 15) instruction.frame = metadata.size();
    }
  }
  module.instructions[id] = std::move(instruction);
  return id;
}

void read_computation(std::string_view message, Module& module) {
  Id id = 0;
  Id root = 0;
  std::vector<Id> instructions;
  for (const Field& field : fields_of(message)) {
    if (field.tag == 2) instructions.push_back(read_instruction(field.bytes, module));
    if (field.tag == 5) id = field.id();
    if (field.tag == 6) root = field.id();
  }
  module.computations[id].instructions = std::move(instructions);
  module.computations[id].root = root;
}

// The first `N` fields of a message of numbers.
template <std::size_t N>
std::array<std::size_t, N> read_numbers(std::string_view message) {
  std::array<std::size_t, N> numbers = {};
  for (const Field& field : fields_of(message)) {
    if (field.tag <= N) numbers.at(field.tag - 1) = field.size();
  }
  return numbers;
}

void read_schedule(std::string_view message, Module& module) {
  for (const Field& entry : fields_of(message)) {
    if (entry.tag != 1) continue;
    Id computation = 0;
    std::vector<Id> sequence;
    for (const Field& field : fields_of(entry.bytes)) {
      if (field.tag == 1) computation = field.id();
      if (field.tag != 2) continue;
      for (const Field& ids : fields_of(field.bytes)) {
        if (ids.tag == 1) ids.append_to(sequence);
      }
    }
    module.computations[computation].schedule = std::move(sequence);
  }
}

// Four tables, which refer to each other by numbers from 1.
std::vector<adapter::Plan::Frame> read_frames(std::string_view message) {
  std::array<std::vector<std::string_view>, 4> tables;
  for (const Field& field : fields_of(message)) {
    if (field.tag <= tables.size()) tables.at(field.tag - 1).push_back(field.bytes);
  }
  const auto& [files, functions, locations, links] = tables;
  std::vector<adapter::Plan::Frame> frames;
  for (const std::string_view link : links) {
    const auto [location, caller] = read_numbers<2>(link);
    const auto [file, function, line] = read_numbers<3>(locations.at(location - 1));
    if (caller > frames.size()) throw std::out_of_range("a stack frame comes before its caller");
    frames.push_back({{std::string(files.at(file - 1)), std::string(functions.at(function - 1)),
                       static_cast<int>(line)},
                      caller});
  }
  return frames;
}

void read_value(std::string_view message, Assignment& assignment) {
  Id id = 0;
  Location location;
  for (const Field& field : fields_of(message)) {
    if (field.tag == 1) id = field.id();
    if (field.tag != 3) continue;
    for (const Field& part : fields_of(field.bytes)) {
      if (part.tag == 3) part.append_to(location.index);
      if (part.tag == 4) location.instruction = part.id();
    }
  }
  assignment.values[id] = std::move(location);
}

// XLA's colour for a buffer is its memory space.
bool is_on_host(std::string_view allocation) {
  constexpr Id kHostMemorySpace = 5;
  const std::vector<Field> fields = fields_of(allocation);
  return std::any_of(fields.begin(), fields.end(), [](const Field& field) {
    return field.tag == 8 && field.id() == kHostMemorySpace;
  });
}

Allocation read_allocation(std::string_view message) {
  Allocation allocation;
  for (const Field& field : fields_of(message)) {
    if (field.tag == 2) allocation.size = field.size();
    if (field.tag == 3 || field.tag == 12) allocation.is_static |= field.flag();
    if (field.tag == 5) allocation.is_parameter = field.flag();
    if (field.tag == 6) allocation.parameter_number = field.id();
    if (field.tag == 7) allocation.is_output = field.flag();
    if (field.tag == 11) allocation.is_tuple = field.flag();
    if (field.tag != 9) continue;
    const auto [value, offset, size] = read_numbers<3>(field.bytes);
    allocation.slices.push_back({static_cast<Id>(value), offset, size});
  }
  return allocation;
}

}  // namespace

Module read_module(std::string_view bytes) {
  Module module;
  for (const Field& field : fields_of(bytes)) {
    if (field.tag == 3) read_computation(field.bytes, module);
    if (field.tag == 6) module.entry = field.id();
    if (field.tag == 7) read_schedule(field.bytes, module);
    if (field.tag == 17) module.frames = read_frames(field.bytes);
  }
  for (const auto& [id, instruction] : module.instructions) {
    for (const Id operand : instruction.operands)
      module.instructions.at(operand).users.push_back(id);
    for (const Id callee : instruction.callees) {
      for (const Id inner : module.computations.at(callee).instructions)
        module.instructions.at(inner).inside = id;
    }
  }
  return module;
}

Assignment read_assignment(std::string_view bytes) {
  Assignment assignment;
  for (const Field& field : fields_of(bytes)) {
    if (field.tag == 1) read_value(field.bytes, assignment);
    if (field.tag == 3 && !is_on_host(field.bytes))
      assignment.allocations.push_back(read_allocation(field.bytes));
  }
  return assignment;
}

std::pair<std::string_view, std::string_view> split_dump(std::string_view bytes) {
  std::pair<std::string_view, std::string_view> parts;
  for (const Field& field : fields_of(bytes)) {
    if (field.tag == 1) parts.first = field.bytes;
    if (field.tag == 3) parts.second = field.bytes;
  }
  return parts;
}

}  // namespace opmem::jax_adapter
