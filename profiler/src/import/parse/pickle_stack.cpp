#include "import/parse/pickle_stack.h"

#include <fmt/core.h>

namespace opmem::imports {
namespace {

constexpr std::size_t kMaxValues = std::size_t{1} << 28;

// Python spends at least 15 bytes on each value that we must keep, and libtorch at least 3.
std::size_t room_after(std::uint64_t bytes) {
  constexpr std::size_t kGranted = std::size_t{1} << 20;
  return kGranted + bytes / 2;
}

[[noreturn]] void refuse_nesting() {
  throw trace::FormatError(fmt::format("its data is nested more than {} deep", kMaxNesting));
}

}  // namespace

void PickleStack::fail() const {
  throw trace::FormatError(fmt::format("its pickle is damaged at byte {}", input_.offset() - 1));
}

void PickleStack::check_room() const {
  const std::size_t held = values_.size() + memo_.size() + items_ + containers_.size();
  if (held > kMaxValues) {
    throw trace::FormatError(fmt::format("its pickle has more than {} values", kMaxValues));
  }
  if (held > room_after(input_.offset())) {
    throw trace::FormatError("its pickle has more than one value in two bytes, as no snapshot has");
  }
}

void PickleStack::push_container(bool is_dict) {
  if (unused_.empty()) {
    unused_.push_back(containers_.size());
    containers_.emplace_back();
  }
  Container& container = containers_[unused_.back()];
  container.place = values_.size();
  container.memo_index = kNowhere;
  container.is_dict = is_dict;
  push({static_cast<std::int64_t>(unused_.back()), Value::Type::kOpen});
  unused_.pop_back();
}

Value PickleStack::pop() {
  const Value value = top(1).front();
  values_.pop_back();
  return value;
}

void PickleStack::mark() {
  if (marks_.size() == kMaxNesting) refuse_nesting();
  marks_.push_back(values_.size());
}

std::size_t PickleStack::unmark() {
  if (marks_.empty()) fail();
  const std::size_t count = values_.size() - marks_.back();
  marks_.pop_back();
  return count;
}

std::span<const Value> PickleStack::top(std::size_t count) {
  if (count > values_.size() - (marks_.empty() ? 0 : marks_.back())) fail();
  const std::span<Value> values = std::span(values_).last(count);
  for (Value& value : values) {
    if (value.type == Value::Type::kOpen) complete(value);
  }
  return values;
}

void PickleStack::add(std::size_t count, bool to_dict) {
  const std::span<const Value> added = top(count);
  if (count == values_.size() || (to_dict && count % 2 != 0)) fail();
  const Value& target = values_[values_.size() - count - 1];
  if (target.type == Value::Type::kFolded) {
    throw trace::FormatError("its data contains itself, as no snapshot does");
  }
  if (target.type != Value::Type::kOpen || containers_[target.number].is_dict != to_dict) fail();
  std::vector<Value>& items = containers_[target.number].items;
  items.insert(items.end(), added.begin(), added.end());
  items_ += count;
  values_.resize(values_.size() - count);
}

void PickleStack::collect(std::size_t count, bool as_dict) {
  if (as_dict && count % 2 != 0) fail();
  const Value folded = fold(top(count), as_dict);
  values_.resize(values_.size() - count);
  push(folded);
}

Value PickleStack::fold(std::span<const Value> items, bool as_dict) {
  std::uint8_t depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth);
  if (depth == kMaxNesting) refuse_nesting();
  Value folded = as_dict ? folder_.fold_dict(items) : folder_.fold_list(items);
  folded.depth = depth + 1;
  return folded;
}

void PickleStack::complete(Value& value) {
  constexpr std::size_t kKeptItems = 256;
  const std::int64_t index = value.number;
  Container& container = containers_[index];
  value = fold(container.items, container.is_dict);
  if (container.memo_index != kNowhere) {
    Value& known = memo_[container.memo_index];
    if (known.type == Value::Type::kOpen && known.number == index) known = value;
  }
  items_ -= container.items.size();
  container.items.clear();
  if (container.items.capacity() > kKeptItems) container.items.shrink_to_fit();
  unused_.push_back(index);
}

void PickleStack::complete_recalled(const Value& known) {
  complete(values_[containers_[known.number].place]);
}

void PickleStack::remember(std::size_t index) {
  if (values_.empty()) fail();
  Value& value = values_.back();
  if (value.type == Value::Type::kOpen) {
    if (containers_[value.number].memo_index != kNowhere) fail();
    containers_[value.number].memo_index = index;
  }
  if (index == memo_.size()) [[likely]]
    return memo_.push_back(value);
  if (index > std::min(room_after(input_.offset()), kMaxValues)) fail();
  if (index > memo_.size()) memo_.resize(index + 1);
  memo_[index] = value;
}

}  // namespace opmem::imports
