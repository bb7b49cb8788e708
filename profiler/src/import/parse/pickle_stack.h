#pragma once

#include <deque>

#include "import/parse/pickle.h"

namespace opmem::imports {

/// The stack and the memo of a pickle. Methods throw trace::FormatError.
///
/// A container is made empty, and filled later. It is complete once it enters another container or
/// is recalled from the memo: only one that contains itself grows after that.
class PickleStack {
 public:
  PickleStack(const Input& input, Folder& folder) : input_(input), folder_(folder) {}

  void push(const Value& value) { values_.push_back(value); }
  void push_container(bool is_dict);
  Value pop();

  void mark();
  /// Drops the last mark, and returns how many values follow it.
  std::size_t unmark();
  /// Moves the top `count` values into the container below them.
  void add(std::size_t count, bool to_dict);
  /// Replaces the top `count` values with a container of them.
  void collect(std::size_t count, bool as_dict);

  void remember(std::size_t index);
  void remember() { remember(memo_.size()); }
  void recall(std::size_t index) {
    if (index >= memo_.size()) fail();
    Value& known = memo_[index];
    if (known.type == Value::Type::kUndefined) fail();
    if (known.type == Value::Type::kOpen) [[unlikely]]
      complete_recalled(known);
    values_.push_back(known);
  }

  /// Refuses a file that takes far more memory than any snapshot of its size.
  void check_room() const;
  [[noreturn]] void fail() const;

 private:
  static constexpr std::size_t kNowhere = SIZE_MAX;

  struct Container {
    std::vector<Value> items;
    std::size_t place = 0;  // On the stack.
    std::size_t memo_index = kNowhere;
    bool is_dict = false;
  };

  /// The top `count` values, completed.
  std::span<const Value> top(std::size_t count);
  void complete(Value& value);
  void complete_recalled(const Value& known);
  Value fold(std::span<const Value> items, bool as_dict);

  const Input& input_;
  Folder& folder_;
  std::vector<Value> values_;
  std::vector<std::size_t> marks_;
  std::deque<Value> memo_;
  std::vector<Container> containers_;
  std::vector<std::size_t> unused_;  // Indices of the free entries above.
  std::size_t items_ = 0;            // The total size of the open containers.
};

}  // namespace opmem::imports
