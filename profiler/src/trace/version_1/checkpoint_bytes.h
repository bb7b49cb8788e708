// Reading a checkpoint of format 1, and writing one of format 2.
#pragma once

#include <protozero/pbf_writer.hpp>
#include <protozero/varint.hpp>
#include <string>
#include <vector>

namespace opmem::trace::version_1 {

/// A message of format 2.
struct Message {
  std::string bytes;

  Message& add(int field, std::int64_t number) {
    protozero::pbf_writer(bytes).add_sint64(field, number);
    return *this;
  }
  Message& add(int field, const std::string& text) {
    protozero::pbf_writer(bytes).add_bytes(field, text);
    return *this;
  }
  Message& add(int field, const Message& message) { return add(field, message.bytes); }
  Message& add(int field, const std::vector<std::int64_t>& numbers) {
    protozero::pbf_writer(bytes).add_packed_sint64(field, numbers.begin(), numbers.end());
    return *this;
  }
  Message& add(int field, const std::vector<Message>& messages) {
    for (const Message& message : messages) add(field, message);
    return *this;
  }
};

/// Format 1 has no field numbers. A number is a zigzag varint, a text or a list is its size and
/// then its elements, and an optional is 0, or 1 and its value. Throws protozero::exception.
class Input {
 public:
  explicit Input(const std::string& bytes) : next_(bytes.data()), end_(next_ + bytes.size()) {}

  bool is_at_end() const { return next_ == end_; }

  std::int64_t number() {
    return protozero::decode_zigzag64(protozero::decode_varint(&next_, end_));
  }

  /// The next `count` numbers, as the fields 1 to `count`.
  Message numbers(int count) {
    Message message;
    for (int field = 1; field <= count; ++field) {
      if (const std::int64_t value = number()) message.add(field, value);
    }
    return message;
  }

  std::string text() {
    std::string result(size(), '\0');
    result.assign(next_, result.size());
    next_ += result.size();
    return result;
  }

  /// Calls `read()` for each element.
  void each(auto read) {
    for (std::size_t count = size(); count > 0; --count) read();
  }

  /// A list of what `read()` returns.
  auto list(auto read) {
    std::vector<std::remove_cvref_t<decltype(read())>> values;
    each([&] { values.push_back(read()); });
    return values;
  }

  /// The same without the first, which is a table's empty value: format 2 leaves that out.
  auto table(auto read) {
    auto values = list(read);
    if (!values.empty()) values.erase(values.begin());
    return values;
  }

 private:
  // Every element takes a byte or more, so a size beyond the bytes left is refused at once.
  std::size_t size() {
    const auto count = static_cast<std::size_t>(number());
    if (count > static_cast<std::size_t>(end_ - next_)) throw protozero::end_of_buffer_exception();
    return count;
  }

  const char* next_;
  const char* end_;
};

}  // namespace opmem::trace::version_1
