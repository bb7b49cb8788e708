#include "replay/checkpoint.h"

#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

#include "replay/validate.h"

namespace opmem::replay {
namespace {

// Each archive walks the state's `fields` lists. Numbers are zigzag varints; a container is its
// size, then its elements.

template <class T>
concept Number = std::is_integral_v<T> || std::is_enum_v<T>;

template <class T>
concept Map = requires {
  typename T::mapped_type;
};

template <class Archive>
struct Walker {
  template <class... Values>
  void operator()(Values&... values) {
    (walk(values), ...);
  }

  template <class First, class Second>
  void walk(std::pair<First, Second>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <class T, std::size_t N>
  void walk(std::array<T, N>& values) {
    for (T& value : values) walk(value);
  }
  void walk(trace::Cursor& cursor) { (*this)(cursor.sequence, cursor.offset, cursor.time); }

  template <class T>
  void walk(T& value) {
    if constexpr (requires { value.fields(*this); }) {
      value.fields(*this);
    } else {
      static_cast<Archive&>(*this).transfer(value);
    }
  }
};

struct Writer : Walker<Writer> {
  std::string bytes;

  void transfer(Number auto value) {
    protozero::add_varint_to_buffer(&bytes,
                                    protozero::encode_zigzag64(static_cast<std::int64_t>(value)));
  }
  void transfer(std::string& text) {
    transfer(text.size());
    bytes += text;
  }
  template <class T>
  void transfer(std::vector<T>& values) {
    transfer(values.size());
    for (T& value : values) walk(value);
  }
  template <class T>
  void transfer(std::optional<T>& value) {
    transfer(value.has_value());
    if (value) walk(*value);
  }
  template <class T>
  void transfer(Interned<T>& table) {
    transfer(const_cast<std::vector<T>&>(table.values()));
  }
  template <Map M>
  void transfer(M& map) {
    transfer(map.size());
    for (const auto& [key, value] : map) {
      (*this)(const_cast<typename M::key_type&>(key), const_cast<typename M::mapped_type&>(value));
    }
  }
};

struct Reader : Walker<Reader> {
  const char* next = nullptr;
  const char* end = nullptr;

  template <Number T>
  void transfer(T& value) {
    value = static_cast<T>(protozero::decode_zigzag64(protozero::decode_varint(&next, end)));
  }
  // Every element takes a byte or more, so a size beyond the bytes left is refused at once.
  std::size_t size() {
    std::size_t count = 0;
    transfer(count);
    if (count > static_cast<std::size_t>(end - next)) throw protozero::end_of_buffer_exception();
    return count;
  }
  void transfer(std::string& text) {
    const std::size_t count = size();
    text.assign(next, count);
    next += count;
  }
  template <class T>
  void transfer(std::vector<T>& values) {
    values.clear();
    for (std::size_t count = size(); count > 0; --count) walk(values.emplace_back());
  }
  template <class T>
  void transfer(std::optional<T>& value) {
    bool present = false;
    transfer(present);
    if (present) walk(value.emplace(T{}));
  }
  template <class T>
  void transfer(Interned<T>& table) {
    std::vector<T> values;
    transfer(values);
    for (const T& value : values) table.intern(value);
  }
  template <Map M>
  void transfer(M& map) {
    const std::size_t count = size();
    // Filling a growing hash table in another's order is quadratic.
    if constexpr (requires { map.reserve(count); }) map.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
      typename M::key_type key{};
      walk(key);
      walk(map[key]);
    }
  }
};

}  // namespace

std::string save_checkpoint(const State& state) {
  Writer writer;
  writer(const_cast<State&>(state));  // One list of fields serves both ways; a Writer only reads.
  return std::move(writer.bytes);
}

State restore_checkpoint(const trace::Snapshot& snapshot) {
  State state;
  if (!snapshot.checkpoint || snapshot.checkpoint->empty()) return state;
  Reader reader;
  reader.next = snapshot.checkpoint->data();
  reader.end = reader.next + snapshot.checkpoint->size();
  try {
    reader(state);
  } catch (const protozero::exception&) {
    throw trace::FormatError("a checkpoint is malformed");
  }
  if (reader.next != reader.end || !is_consistent(state)) {
    throw trace::FormatError("a checkpoint contradicts itself");
  }
  for (Id node = 1; node < state.tree.keys.size(); ++node)
    state.tree.derive(node, state.dictionary);
  return state;
}

}  // namespace opmem::replay
