#include "import/parse/json_walk.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "import/parse/json_repairer.h"
#include "import/parse/pickle.h"
#include "strings/strings.h"

namespace opmem::imports {
namespace {

// The parser keeps every byte since the last text or number, so that stretch is limited too.
class JsonEvents {
 public:
  JsonEvents(Input& input, JsonReader& reader) : input_(input), reader_(reader) {}

  bool null() { return true; }
  bool boolean(bool /*value*/) { return true; }
  bool binary(nlohmann::json::binary_t& /*value*/) { return true; }
  bool number_integer(std::int64_t value) { return scalar({.whole = value}); }
  bool number_unsigned(std::uint64_t value) {
    return number_integer(static_cast<std::int64_t>(value));
  }
  bool number_float(double value, const std::string& /*text*/) {
    if (std::abs(value) >= 0x1p63) return scalar({});
    const double whole = std::floor(value);
    return scalar({.whole = static_cast<std::int64_t>(whole), .fraction = value - whole});
  }
  bool string(std::string& value) { return scalar({.text = value}); }
  bool key(std::string& name) {
    keys_[depth_ - 1] = name;
    return true;
  }
  bool start_object(std::size_t /*size*/) { return begin(); }
  bool start_array(std::size_t /*size*/) { return begin(); }
  bool end_object() { return end(); }
  bool end_array() { return end(); }

  bool parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                   const std::exception& error) {
    std::string_view cause = error.what();
    const bool is_misplaced = cause.find(" - unexpected '") != std::string_view::npos;
    if (!input_.has(1) && depth_ > 0 && !is_misplaced) {
      throw trace::FormatError(fmt::format("it is cut short, after {} bytes", input_.offset()));
    }
    cause.remove_prefix(cause.find("] ") + 2);  // The library's own number for it.
    throw trace::FormatError(
        fmt::format("it is not an opmem trace, nor valid JSON: {}",
                    report::clip(cause.substr(0, cause.find("; last read")), 200)));
  }

  void check_stretch() const {
    if (input_.offset() - last_scalar_ > JsonRepairer::kMaxStretch) JsonRepairer::fail_at_stretch();
  }

 private:
  bool scalar(const JsonScalar& value) {
    last_scalar_ = input_.offset();
    reader_.on_scalar(path(), value);
    return true;
  }
  bool begin() {
    if (depth_ == kMaxNesting) {
      throw trace::FormatError(fmt::format("its data is nested more than {} deep", kMaxNesting));
    }
    reader_.on_begin(path());
    keys_[depth_++].clear();
    return true;
  }
  bool end() {
    --depth_;
    reader_.on_end(path());
    return true;
  }
  JsonReader::Path path() const { return {keys_.data(), depth_}; }

  Input& input_;
  JsonReader& reader_;
  std::array<std::string, kMaxNesting> keys_;
  std::size_t depth_ = 0;
  std::uint64_t last_scalar_ = 0;
};

// The repaired bytes, for the parser. All iterators of one input are at the same place.
struct ByteIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  char operator*() const { return bytes->byte(); }
  ByteIterator& operator++() {
    bytes->advance();
    events->check_stretch();
    return *this;
  }
  bool operator==(const ByteIterator& /*end*/) const { return !bytes->has_byte(); }

  JsonRepairer* bytes;
  const JsonEvents* events;
};

}  // namespace

void walk_json(Input& input, JsonReader& reader) {
  JsonEvents events(input, reader);
  JsonRepairer repairer(input);
  const ByteIterator bytes{&repairer, &events};
  nlohmann::json::sax_parse(bytes, bytes, &events);
}

}  // namespace opmem::imports
