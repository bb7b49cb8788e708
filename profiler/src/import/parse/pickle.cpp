#include "import/parse/pickle.h"

#include <fmt/core.h>

#include "import/parse/pickle_stack.h"
#include "strings/strings.h"

namespace opmem::imports {
namespace {

class PickleReader {
 public:
  PickleReader(Input& input, Texts& texts, Folder& folder)
      : input_(input), texts_(texts), stack_(input, folder) {}

  Value read() {
    constexpr int kOpcodesPerCheck = 4096;
    while (true) {
      for (int i = 0; i < kOpcodesPerCheck; ++i) {
        const auto opcode = input_.take<char>();
        if (opcode == '.') return stack_.pop();
        run(opcode);
      }
      stack_.check_room();
    }
  }

 private:
  using U8 = std::uint8_t;
  using U32 = std::uint32_t;
  using U64 = std::uint64_t;

  // The comments have the opcodes' names in Python's pickletools. Laid out as a table.
  // clang-format off
  void run(char opcode) {
    switch (opcode) {
      case 'h': return stack_.recall(input_.take<U8>());               // BINGET
      case 'j': return stack_.recall(input_.take<U32>());              // LONG_BINGET
      case 'q': return stack_.remember(input_.take<U8>());             // BINPUT
      case 'r': return stack_.remember(input_.take<U32>());            // LONG_BINPUT
      case '\x94': return stack_.remember();                           // MEMOIZE
      case '(': return stack_.mark();                                  // MARK

      case '}': return stack_.push_container(true);                    // EMPTY_DICT
      case ']': case '\x8f': return stack_.push_container(false);      // EMPTY_LIST, EMPTY_SET
      case 's': return stack_.add(2, true);                            // SETITEM
      case 'u': return stack_.add(stack_.unmark(), true);              // SETITEMS
      case 'a': return stack_.add(1, false);                           // APPEND
      case 'e': case '\x90': return stack_.add(stack_.unmark(), false);      // APPENDS, ADDITEMS
      case 't': case '\x91': return stack_.collect(stack_.unmark(), false);  // TUPLE, FROZENSET
      case ')': return stack_.collect(0, false);                       // EMPTY_TUPLE
      case '\x85': return stack_.collect(1, false);                    // TUPLE1
      case '\x86': return stack_.collect(2, false);                    // TUPLE2
      case '\x87': return stack_.collect(3, false);                    // TUPLE3

      case '\x88': return integer(1);                                  // NEWTRUE
      case '\x89': return integer(0);                                  // NEWFALSE
      case 'K': return integer(input_.take<U8>());                     // BININT1
      case 'M': return integer(input_.take<std::uint16_t>());          // BININT2
      case 'J': return integer(input_.take<std::int32_t>());           // BININT
      case '\x8a': return long_integer(bytes(input_.take<U8>()));      // LONG1
      case '\x8b': return long_integer(bytes(input_.take<U32>()));     // LONG4
      case '\x8c': case 'U': return text(input_.take<U8>());           // SHORT_BIN{UNICODE,STRING}
      case 'X': case 'T': return text(input_.take<U32>());             // BINUNICODE, BINSTRING
      case '\x8d': return text(input_.take<U64>());                    // BINUNICODE8
      case 'N': return other(0);                                       // NONE
      case 'G': return other(sizeof(double));                          // BINFLOAT
      case 'C': return other(input_.take<U8>());                       // SHORT_BINBYTES
      case 'B': return other(input_.take<U32>());                      // BINBYTES
      case '\x8e': case '\x96': return other(input_.take<U64>());      // BINBYTES8, BYTEARRAY8

      case '\x80': return protocol(input_.take<U8>());                 // PROTO
      case '\x95': input_.take<U64>(); return;                         // FRAME

      case 'c': case 'i': refuse(name_in_lines());                     // GLOBAL, INST
      case '\x93': refuse(name_on_stack());                            // STACK_GLOBAL
      case 'R': refuse("a call (REDUCE)");
      case 'b': refuse("an object's state (BUILD)");
      case 'o': refuse("an object (OBJ)");
      case '\x81': refuse("an object (NEWOBJ)");
      case '\x92': refuse("an object (NEWOBJ_EX)");
      case 'P': refuse("an outside object (PERSID)");
      case 'Q': refuse("an outside object (BINPERSID)");
      case '\x82': case '\x83': case '\x84': refuse("a registered class (EXT)");
      case '\x97': case '\x98': refuse("an outside buffer (NEXT_BUFFER)");
      case 'd': case 'l': protocol(0);                                 // DICT, LIST
      [[fallthrough]];
      default: stack_.fail();
    }
  }
  // clang-format on

  std::string_view bytes(U64 count) {
    constexpr U64 kMaxBytes = U64{16} << 20;
    if (count <= kMaxBytes) return input_.take(count);
    throw trace::FormatError(
        fmt::format("its pickle has a single value of more than {} MiB", kMaxBytes >> 20));
  }

  void integer(std::int64_t number) { stack_.push({number, Value::Type::kInteger}); }
  void text(U64 size) { stack_.push({texts_.intern(bytes(size)), Value::Type::kText}); }
  void other(U64 size) {
    bytes(size);
    stack_.push({0, Value::Type::kOther});
  }

  // Two's complement, least significant byte first.
  void long_integer(std::string_view digits) {
    const bool negative = !digits.empty() && (digits.back() & 0x80) != 0;
    std::int64_t number = negative ? -1 : 0;
    digits.copy(reinterpret_cast<char*>(&number), sizeof number);
    const bool fits =
        digits.find_first_not_of(negative ? '\xff' : '\0', sizeof number) == std::string_view::npos;
    fits ? integer(number) : other(0);
  }

  static void protocol(int number) {
    constexpr int kLatest = 5;
    if (number >= 2 && number <= kLatest) return;
    throw trace::FormatError(
        fmt::format("it is not an opmem trace, and as a pickle it has protocol {}: save it with "
                    "protocol 2 to {}",
                    number, kLatest));
  }

  std::string name_in_lines() {
    constexpr std::size_t kLongest = 200;
    std::string name;
    for (int lines = 0; name.size() < kLongest;) {
      const auto next = input_.take<char>();
      if (next == '\n' && ++lines == 2) break;
      name += next == '\n' ? '.' : next;
    }
    return name;
  }

  std::string name_on_stack() {
    const Value name = stack_.pop();
    const Value module = stack_.pop();
    if (name.type != Value::Type::kText || module.type != Value::Type::kText) stack_.fail();
    return fmt::format("{}.{}", texts_[module.number], texts_[name.number]);
  }

  [[noreturn]] static void refuse(std::string_view what) {
    throw trace::FormatError(fmt::format(
        "its pickle asks for {}: opmem runs no code, and reads only plain data, such as "
        "torch.cuda.memory._dump_snapshot() writes",
        report::clip(what, 100)));
  }

  Input& input_;
  Texts& texts_;
  PickleStack stack_;
};

}  // namespace

Value read_pickle(Input& input, Texts& texts, Folder& folder) {
  const Value whole = PickleReader(input, texts, folder).read();
  if (!input.ahead().empty()) {
    throw trace::FormatError(fmt::format(
        "more data follows its pickle, at byte {}: a file takes one snapshot", input.offset()));
  }
  return whole;
}

}  // namespace opmem::imports
