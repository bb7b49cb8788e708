// Reads plain data from Python's pickle format. It has no way to call anything, and builds no tree:
// each dict and list is folded into one value as soon as it is complete.
#pragma once

#include <span>

#include "import/parse/input.h"
#include "import/parse/texts.h"

namespace opmem::imports {

struct Value {
  enum class Type : std::uint8_t {
    kUndefined,
    kOther,    // None, a float, bytes, or an integer of more than 64 bits.
    kInteger,  // Or a bool. Those from 2^63 on read as negative.
    kText,     // The number is its id.
    kOpen,     // A container that may yet be added to. Only the reader sees these.
    kFolded,   // The number and the shape mean what the Folder likes.
  };

  std::int64_t number = 0;
  Type type = Type::kUndefined;
  std::uint8_t shape = 0;
  std::uint8_t depth = 0;  // How many containers deep it is.
};

class Folder {
 public:
  /// Keys and values, in turn.
  virtual Value fold_dict(std::span<const Value> items) = 0;
  /// Also for tuples and sets.
  virtual Value fold_list(std::span<const Value> items) = 0;

 protected:
  ~Folder() = default;
};

inline constexpr std::size_t kMaxNesting = 100;

/// Reads a pickle of protocol 2 to 5, which must be all of the input. Throws trace::FormatError.
Value read_pickle(Input& input, Texts& texts, Folder& folder);

}  // namespace opmem::imports
