#include "record/definitions.h"

#include <opmem/detail/secrets.h>

namespace opmem::record {

std::uint32_t Definitions::intern(const trace::Definition& definition, trace::StreamWriter& writer,
                                  bool past_limit) {
  const std::uint64_t first = key_of(definition);
  for (std::uint64_t key = first;; ++key) {  // Definitions whose hashes collide take the next key.
    const auto found = entries_.find(key);
    if (found == entries_.end()) return add(key, definition, writer, past_limit);
    if (is_at(found->second, definition)) return (recent_[first % kRecent] = found->second).id;
  }
}

std::uint32_t Definitions::add(std::uint64_t key, const trace::Definition& definition,
                               trace::StreamWriter& writer, bool past_limit) {
  constexpr std::size_t kReserve = 1024;
  Usage& usage = usage_[static_cast<std::size_t>(definition.type)];
  const std::size_t most =
      definition.type == trace::DefinitionType::kStack ? kMaxStackLinks : kMaxCount;
  const bool full =
      past_limit ? usage.count >= most + kReserve : usage.count >= most || usage.bytes >= kMaxBytes;
  if (full) return 0;

  // Every text enters a trace here. It is still looked up as it was given.
  const std::optional<std::string> redacted = opmem::detail::without_credentials(definition.text);
  trace::Definition written = definition;
  if (redacted) written.text = std::string_view(*redacted).substr(0, trace::Definition::kMaxText);

  // In this order, a throw at any point leaves our ids equal to the reader's.
  writer.define(written);
  const std::uint32_t id = ++last_id_;
  ++usage.count;
  usage.bytes += definition.words() * sizeof(trace::Word);
  const auto offset = static_cast<std::uint32_t>(words_.size());
  words_.resize(offset + definition.words());
  definition.write(&words_[offset]);
  entries_.emplace(key, Entry{id, offset});
  return id;
}

}  // namespace opmem::record
