#include "replay/dictionary.h"

#include <opmem/role.h>

#include "replay/utf8.h"
#include "trace/snapshot.h"

namespace opmem::replay {
namespace {

using trace::Definition;
using enum trace::DefinitionType;

Meaning meaning_of(const Definition& definition, const StreamIds& ids, Dictionary& to) {
  const Id text = to.texts.intern(valid_utf8(definition.text));
  const auto numbers = [&] {
    return to.texts.intern({reinterpret_cast<const char*>(definition.numbers.data()),
                            definition.numbers.size_bytes()});
  };
  const auto reference = [&](trace::DefinitionType type) {
    if (definition.numbers.size() != 1) StreamIds::fail();
    return ids.resolve(definition.numbers[0], type);
  };

  switch (definition.type) {
    case kText:
      return {kText, text};
    case kSite:
    case kShapedSite: {
      const auto [kind, location] = trace::SiteValue::unpack(definition.value);
      return {kSite, to.sites.intern({text, numbers(), ids.resolve(location, kFrame), kind})};
    }
    case kFrame:
      return {kFrame,
              to.frames.intern({reference(kText), text, definition.value & ~trace::kLibraryFrame,
                                definition.value / trace::kLibraryFrame})};
    case kStack:
      return {kStack, to.stacks.intern({ids.resolve(definition.value, kStack), reference(kFrame)})};
    case kTag:
      if (definition.value > detail::kRoles) break;
      return {kTag, to.tags.intern({text, definition.value})};
    case kTensor:
      return {kTensor, to.tensors.intern({text, numbers()})};
  }
  StreamIds::fail();
}

}  // namespace

void StreamIds::fail() {
  throw trace::FormatError("a record refers to a name that is not defined");
}

void Dictionary::define(StreamIds& ids, std::span<const trace::Word> words) {
  if (words.empty() || Definition::view(words.data()).words() != words.size()) StreamIds::fail();
  ids.meanings.push_back(meaning_of(Definition::view(words.data()), ids, *this));
}

std::vector<std::int64_t> Dictionary::numbers(Id id) const {
  const std::string& bytes = texts[id];
  std::vector<std::int64_t> values(bytes.size() / sizeof(std::int64_t));
  bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(std::int64_t));
  return values;
}

}  // namespace opmem::replay
