#pragma once

#include <cstdint>
#include <string>

#include "render/exports/output.h"

namespace opmem::exports {

/// Writes Python's pickle protocol 2 as it goes: only lists, pairs, dicts, integers and strings, so
/// that loading the file runs no code.
class PickleWriter {
 public:
  explicit PickleWriter(Output& output) : output_(output) { output_.write("\x80\x02"); }

  void value(std::int64_t number) { wide(static_cast<std::uint64_t>(number), number < 0); }
  void value(std::uint64_t number) {
    if (number <= 0xFF) return output_.write('K' + little_endian(number, 1));
    wide(number, false);
  }
  void value(std::string_view text) {
    output_.write('X' + little_endian(text.size(), 4).append(text));
  }

  void value(const std::pair<std::uint64_t, std::uint64_t>& tuple) {
    value(tuple.first);
    value(tuple.second);
    output_.write("\x86");
  }

  /// Between these come a key and a value, any number of times.
  void begin_dict() { output_.write("}("); }
  void end_dict() { output_.write("u"); }
  template <class Value>
  void entry(std::string_view key, const Value& item) {
    value(key);
    value(item);
  }

  /// A list needs no end: each element is followed by append().
  void begin_list() { output_.write("]"); }
  void append() { output_.write("a"); }

  /// Names the last value, and writes a named one again.
  void remember(std::uint32_t id) { output_.write('r' + little_endian(id, 4)); }
  void recall(std::uint32_t id) { output_.write('j' + little_endian(id, 4)); }

  void finish() { output_.write("."); }

 private:
  static std::string little_endian(std::uint64_t number, std::size_t bytes) {
    return {reinterpret_cast<const char*>(&number), bytes};
  }

  void wide(std::uint64_t bits, bool negative) {
    output_.write("\x8a\x09" + little_endian(bits, 8) + (negative ? '\xff' : '\0'));
  }

  Output& output_;
};

}  // namespace opmem::exports
