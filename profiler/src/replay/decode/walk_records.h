// The records of a walk of the interpreter's objects. See adapter::WalkResult.
#pragma once

#include <opmem/detail/walks.h>

#include <variant>

#include "replay/ids.h"

namespace opmem::replay::records {

struct WalkBegins {
  adapter::WalkOccasion occasion;
};

struct Path {
  Id text = 0;
  Id example = 0;
  std::int64_t nodes = 0;
  std::int64_t cases = 0;
  std::uint8_t traits = 0;

  void fields(auto& field) {
    field(1, text, kTexts);
    field(2, example, kTexts);
    field(3, nodes);
    field(4, cases);
    field(5, traits);
  }
};

struct Holds {
  Id device = 0;
  bool planned = false;
  std::uint64_t address = 0;
  std::int64_t used = 0;
  std::uint32_t path = 0;
  std::uint32_t reference = 0;
  std::uint8_t flags = 0;

  void fields(auto& field) {
    field(1, device, kDevices);
    field(2, planned);
    field(3, address);
    field(4, used);
    field(5, path);
    field(6, reference);
    field(7, flags);
  }
};

struct WalkEnds {};

using OfWalk = std::variant<WalkBegins, Path, Holds, WalkEnds>;

}  // namespace opmem::replay::records
