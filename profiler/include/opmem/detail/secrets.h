// Keeps passwords and tokens out of traces, and out of all that opmem prints. Private.
#pragma once

#include <opmem/api.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opmem::detail {

/// The words, joined by spaces, with `***` for each secret: the value of an argument whose name
/// says that it is one, a token of a known form, and a URL's user, password and query. Clip a
/// command only after this, since a secret that is cut short may not be recognised.
OPMEM_API std::string redacted_command(const std::vector<std::string>& words);

/// The same for a command that is already one text, such as a shell's script.
OPMEM_API std::string redacted_line(std::string_view line);

/// Any text with `***` for tokens of known forms and URLs' credentials; nothing if it has none.
std::optional<std::string> without_credentials(std::string_view text);

/// Whether a dict's key is a short plain name or number. Any other may be the program's data.
OPMEM_API bool is_plain_key(std::string_view key);

/// The same for an attribute or a variable, since any text can be made one.
OPMEM_API bool is_plain_identifier(std::string_view name);

/// A retainer's path with `[*]` for each key that is not plain, as earlier releases wrote some.
std::string redacted_path(std::string_view path);

}  // namespace opmem::detail
