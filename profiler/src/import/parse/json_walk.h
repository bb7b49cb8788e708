// Walks a JSON file once, and keeps none of it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "import/parse/input.h"

namespace opmem::imports {

struct JsonScalar {
  std::optional<std::string_view> text = {};
  std::optional<std::int64_t> whole = {};  // A number, rounded down,
  double fraction = 0;                     // and the rest of it.
};

class JsonReader {
 public:
  /// The keys from the top down to a value. An element of a list has the empty key.
  using Path = std::span<const std::string>;

  virtual void on_scalar(Path path, const JsonScalar& value) = 0;
  /// An object or a list.
  virtual void on_begin(Path path) = 0;
  virtual void on_end(Path path) = 0;

 protected:
  ~JsonReader() = default;
};

/// Takes what JsonRepairer does. Throws trace::FormatError.
void walk_json(Input& input, JsonReader& reader);

}  // namespace opmem::imports
