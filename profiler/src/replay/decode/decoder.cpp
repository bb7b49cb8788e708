#include "replay/decode/decoder.h"

#include "replay/decode/utf8.h"

namespace opmem::replay {

Id StreamNames::none_or_fail(std::uint64_t local) const {
  if (local == 0) return 0;
  const bool is_from_later_release =
      local <= meanings.size() &&
      static_cast<std::size_t>(meanings[local - 1].type) >= trace::kDefinitionTypes;
  if (!is_from_later_release) fail();
  return 0;
}

void StreamNames::fail() {
  throw trace::FormatError("a record refers to a name that is not defined");
}

void Decoder::malformed() { throw trace::FormatError("a record is malformed"); }

records::OfWalk Decoder::decode_walk(const StreamNames& names, const trace::Record& record) {
  using trace::high_half, trace::Kind, trace::low_half;
  if (record.kind == Kind::kWalked) return records::WalkEnds{};
  const trace::Word first = word(record, 0);
  if (record.kind == Kind::kWalk) {
    const bool is_known = first <= static_cast<trace::Word>(adapter::WalkOccasion::kPastFailure);
    return records::WalkBegins{static_cast<adapter::WalkOccasion>(is_known ? first : 0)};
  }
  if (record.kind == Kind::kPath) {
    return records::Path{names.lookup(low_half(first), trace::DefinitionType::kText),
                         names.lookup(high_half(first), trace::DefinitionType::kText),
                         static_cast<std::int64_t>(word(record, 1)),
                         static_cast<std::int64_t>(word(record, 2)),
                         static_cast<std::uint8_t>(word(record, 3))};
  }
  const trace::Extent extent = trace::Extent::unpack(word(record, 1));
  return records::Holds{
      names.device(extent.device), extent.source == Source::kPlanned, first,       extent.size,
      low_half(word(record, 2)),   high_half(word(record, 2)),        extent.flags};
}

void Decoder::define(StreamNames& names, std::span<const trace::Word> words) {
  if (words.empty() || trace::Definition::view(words.data()).words() > words.size()) malformed();
  names.meanings.push_back(meaning_of(trace::Definition::view(words.data()), names));
}

Meaning Decoder::meaning_of(const trace::Definition& definition, const StreamNames& names) {
  using enum trace::DefinitionType;
  Dictionary& to = dictionary;
  const Id text = to.texts.intern(valid_utf8(definition.text));
  const auto numbers = [&] {
    return to.texts.intern({reinterpret_cast<const char*>(definition.numbers.data()),
                            definition.numbers.size_bytes()});
  };
  const auto reference = [&](trace::DefinitionType type) {
    if (definition.numbers.empty()) malformed();
    return names.lookup(definition.numbers[0], type);
  };
  const std::uint32_t value = definition.value;

  switch (definition.type) {
    case kText:
      return {kText, text};
    case kSite:
    case kShapedSite: {
      const auto [kind, location] = trace::SiteValue::unpack(value);
      skipped += kind > static_cast<std::uint8_t>(ScopeKind::kOptimizer) ? 1 : 0;
      return {kSite, to.sites.intern({text, numbers(), names.lookup(location, kFrame), kind})};
    }
    case kFrame:
      return {kFrame, to.frames.intern({reference(kText), text, value & ~trace::kLibraryFrame,
                                        (value & trace::kLibraryFrame) != 0})};
    case kStack:
      return {kStack, to.stacks.intern({names.lookup(value, kStack), reference(kFrame)})};
    case kTag:
      return {kTag, to.tags.intern({text, value != 0, role_of(value == 0 ? 0 : value - 1)})};
    case kTensor:
      return {kTensor, to.tensors.intern({text, numbers()})};
  }
  return {definition.type, 0};
}

void Decoder::name_device(StreamNames& names, std::size_t number,
                          std::span<const trace::Word> words) {
  std::string name(reinterpret_cast<const char*>(words.data()), words.size_bytes());
  name.resize(std::min(name.find('\0'), name.size()));
  const std::size_t index = number - 1;
  if (index > names.devices.size() || !is_device_name(name)) malformed();
  names.devices.resize(std::max(names.devices.size(), index + 1));
  names.devices[index] = dictionary.devices.intern(name);
}

bool Decoder::is_valid() const {
  const std::array<Id, trace::kDefinitionTypes> sizes = {
      dictionary.texts.size(),  dictionary.sites.size(),  0,
      dictionary.frames.size(), dictionary.stacks.size(), dictionary.tags.size(),
      dictionary.tensors.size()};
  for (const StreamNames& names : streams.values) {
    for (const auto [type, id] : names.meanings) {
      const auto index = static_cast<std::size_t>(type);
      if (index < sizes.size() && id >= sizes[index]) return false;
    }
  }
  return true;
}

}  // namespace opmem::replay
