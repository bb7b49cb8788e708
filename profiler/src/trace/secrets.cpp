#include <opmem/detail/secrets.h>

#include <algorithm>
#include <initializer_list>

namespace opmem::detail {
namespace {

using Text = std::string_view;
using Choices = std::initializer_list<Text>;

constexpr Text kHidden = "***";
constexpr Text kSpaces = " \t\r\n";

// Not <cctype>'s, which follow the program's locale.
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_alphanumeric(char c) { return is_digit(c) || is_upper(c) || is_lower(c); }
bool is_in_token(char c) { return is_alphanumeric(c) || c == '_' || c == '-'; }
bool is_in_name(char c) { return is_in_token(c) || c == '.'; }
bool is_quote(char c) { return c == '\'' || c == '"'; }

bool is_among(Text word, Choices choices) {
  return std::find(choices.begin(), choices.end(), word) != choices.end();
}

std::size_t end_of_run(Text text, std::size_t from, bool (*belongs)(char)) {
  return std::find_if_not(text.begin() + from, text.end(), belongs) - text.begin();
}

std::size_t next_of(Text text, Text letters, std::size_t from) {
  return std::min(text.find_first_of(letters, from), text.size());
}

std::size_t skip(Text text, Text letters, std::size_t from) {
  return std::min(text.find_first_not_of(letters, from), text.size());
}

// Whether it has a longer stretch of letters and digits than words have, with a digit if asked.
bool has_random_stretch(Text text, bool needs_digit) {
  constexpr std::size_t kShortest = 16;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const Text run = text.substr(at, end_of_run(text, at, is_alphanumeric) - at);
    if (run.size() >= kShortest && (!needs_digit || std::any_of(run.begin(), run.end(), is_digit)))
      return true;
    at += run.size();
  }
  return false;
}

/// A part of a text: empty if there is none.
struct Stretch {
  std::size_t begin = 0;
  std::size_t end = 0;
};

// Hides what `find` gives for each place where a word begins. Allocates only if it finds any.
std::optional<std::string> hide_each(Text text, bool (*is_in_word)(char), auto find) {
  std::optional<std::string> result;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t word_end = end_of_run(text, at, is_in_word);
    const Stretch secret = find(text, Stretch{at, word_end});
    if (secret.begin < secret.end) {
      if (!result) result.emplace();
      result->append(text.substr(copied, secret.begin - copied)).append(kHidden);
      copied = secret.end;
    }
    at = std::max({at + 1, word_end, copied});
  }
  if (result) result->append(text.substr(copied));
  return result;
}

// Earlier releases clipped a command before anything was hidden, and ended it with "...".
Stretch known_token(Text text, Stretch word) {
  if (word.begin == word.end) return {};
  const Text rest = text.substr(word.begin);
  const auto has_prefix = [&](Choices prefixes) {
    return std::any_of(prefixes.begin(), prefixes.end(),
                       [&](Text prefix) { return rest.starts_with(prefix); });
  };
  // Ordinary names begin in these ways too, such as hf_checkpoint_converted.
  const bool is_ambiguous =
      has_prefix({"hf_", "sk-", "gsk_", "xai-", "npm_", "pypi-", "dapi", "r8_", "AKIA", "ASIA"});
  if (!is_ambiguous && !has_prefix({"ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_", "glpat-",
                                    "xoxb-", "xoxp-", "xoxa-", "xapp-", "nvapi-", "wandb_v1_",
                                    "api_org_", "sk_live_", "rk_live_", "AIza", "ya29.", "eyJ"})) {
    return {};
  }
  constexpr std::size_t kShortest = 19;
  const Text token = rest.substr(0, end_of_run(rest, 0, is_ambiguous ? is_in_token : is_in_name));
  const bool is_clipped = rest.ends_with("...") && token.size() + 3 >= rest.size();
  const bool is_whole =
      token.size() >= kShortest && (!is_ambiguous || has_random_stretch(token, false));
  return is_whole || is_clipped ? Stretch{word.begin, word.begin + token.size()} : Stretch{};
}

// What follows "://" at the end of this word, as far as the URL goes.
Stretch url_after(Text text, Stretch scheme) {
  if (scheme.begin == scheme.end || !text.substr(scheme.end).starts_with("://")) return {};
  return {scheme.end + 3, next_of(text, " \t\r\n\"", scheme.end)};
}

Stretch url_user(Text text, Stretch scheme) {
  const auto [begin, end] = url_after(text, scheme);
  const Text url = text.substr(begin, end - begin);
  const Text authority = url.substr(0, url.find('/'));
  // A colon with no port after it begins a password, which may have a slash or be cut short.
  const std::size_t colon = authority.starts_with('[') ? Text::npos : authority.rfind(':');
  const bool lacks_port =
      colon != Text::npos && !std::all_of(authority.begin() + colon + 1, authority.end(), is_digit);
  const std::size_t at_sign = (lacks_port ? url : authority).rfind('@');
  if (at_sign != Text::npos) return {begin, begin + at_sign};
  return lacks_port && end == text.size() && url.ends_with("...") ? Stretch{begin, end} : Stretch{};
}

// Services name their signatures and keys in too many ways, so all of a query goes.
Stretch url_query(Text text, Stretch scheme) {
  const auto [begin, end] = url_after(text, scheme);
  const Text url = text.substr(begin, end - begin);
  const std::size_t mark = url.find('?');
  if (mark == Text::npos) return {};
  return {begin + mark + 1, begin + url.find_last_not_of("'\\);,") + 1};
}

// "hub", "api" and "key" of "--hub.apiKey2".
std::vector<std::string> parts_of_name(Text name) {
  std::vector<std::string> parts;
  char previous = '-';
  for (const char c : name) {
    const bool follows_letter = is_lower(previous) || is_upper(previous);
    if (is_lower(c) || is_upper(c)) {
      if (!follows_letter || (is_upper(c) && is_lower(previous))) parts.emplace_back();
      parts.back() += is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
    }
    previous = c;
  }
  return parts;
}

bool names_secret(Text name) {
  const std::vector<std::string> parts = parts_of_name(name);
  if (parts.empty() || is_among(parts.back(), {"file", "path", "dir", "stdin", "env", "name"}))
    return false;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Text part = parts[i];
    const Text before = i == 0 ? Text() : parts[i - 1];
    const bool is_last = i + 1 == parts.size();
    for (const Text word : {"password", "passwd", "passphrase", "secret", "credential", "apikey",
                            "accesskey", "privatekey", "authorization"}) {
      if (part.find(word) != Text::npos) return true;
    }
    if (is_last && is_among(part, {"pass", "pwd", "pw", "pat", "auth", "creds", "cookie", "jwt"}))
      return true;
    if (is_among(part, {"token", "tokens", "key", "keys"}) &&
        is_among(before, {"api", "access", "auth", "private", "hf", "hub"})) {
      return true;
    }
    // A model's tokens and a data set's keys are no secrets. Those of anything else may be.
    if (is_last && part.ends_with("token") &&
        !is_among(before, {"bos", "eos", "pad", "unk", "sep", "cls", "mask", "stop", "start", "end",
                           "max", "min", "num", "per", "next", "first", "last", "image"})) {
      return true;
    }
    if (is_last && part == "key" &&
        !is_among(before, {"text", "label", "input", "output", "target", "prompt", "image", "data",
                           "metric", "sort", "group", "column", "json", "cache"})) {
      return true;
    }
  }
  return false;
}

// A shell's word, or a quoted text of JSON or Python. Its quotes may be escaped for an outer shell.
std::size_t end_of_value(Text text, std::size_t begin) {
  const Text rest = text.substr(begin);
  // A command is redacted as it is written, and again as it is shown.
  if (rest.starts_with(kHidden) && next_of(rest, ",)]}", 0) == kHidden.size())
    return begin + kHidden.size();
  std::size_t at = begin;
  while (at < text.size() && kSpaces.find(text[at]) == Text::npos) {
    const std::size_t mark = skip(text, "\\", at);
    if (mark == text.size() || !is_quote(text[mark])) {
      at = std::min(mark + 1, text.size());
      continue;
    }
    const Text quote = text.substr(at, mark + 1 - at);
    std::size_t closing = text.find(quote, mark + 1);
    while (closing != Text::npos && quote == "\"" && text[closing - 1] == '\\')
      closing = text.find(quote, closing + 1);
    if (closing == Text::npos && at == begin) return text.size();
    at = closing == Text::npos ? mark + 1 : closing + quote.size();
    if (closing != Text::npos && next_of(text.substr(at, 1), ",;)]}", 0) == 0) return at;
  }
  return at > begin + 1 && text[at - 1] == ';' ? at - 1 : at;
}

// Whether the word after this one is a secret: `--api-key KEY`, `Bearer KEY`, `wandb login KEY`.
bool announces_secret(Text word) {
  return is_among(word, {"Bearer", "bearer", "login"}) ||
         (word.starts_with('-') && names_secret(word));
}

// After a switch such as --use-auth-token comes the next option. A password may begin with a dash.
bool is_option(Text word) {
  return word.starts_with("--") ||
         (word.starts_with('-') && next_of(word, kSpaces, 0) == 2 && is_alphanumeric(word[1]));
}

// `name=value`, `--name value`, `"name": "value"`, `["name"] = "value"` and `"--name", "value"`.
Stretch named_value(Text text, Stretch word) {
  const Text name = text.substr(word.begin, word.end - word.begin);
  if (name.empty()) return {};
  const std::size_t name_end = skip(text, "\\'\"]", word.end);
  const std::size_t next = skip(text, kSpaces, name_end);
  if (next == text.size()) return {};
  if (is_among(name, {"-u", "--user"})) {  // curl's `user:password`.
    const std::size_t begin = skip(text, "= ", word.end);
    const std::size_t end = end_of_value(text, begin);
    return next_of(text.substr(0, end), ":", begin) < end ? Stretch{begin, end} : Stretch{};
  }
  if (text[next] == '=' || text[next] == ':') {
    if (!names_secret(name) || text.substr(next).starts_with("://")) return {};
    const bool is_spaced = text[next] == ':' || next > name_end;
    const std::size_t begin = is_spaced ? skip(text, kSpaces, next + 1) : next + 1;
    const std::size_t end = end_of_value(text, begin);
    const bool is_scheme =
        is_among(text.substr(begin, end - begin), {"Bearer", "bearer", "Basic", "Token", "token"});
    return {begin, is_scheme ? end_of_value(text, skip(text, kSpaces, end)) : end};
  }
  const std::size_t begin = skip(text, ", \t\r\n\\", name_end);
  if (begin == name_end || is_option(text.substr(begin)) || !announces_secret(name)) return {};
  const std::size_t escaped = text.find_last_not_of('\\', begin - 1) + 1;
  return {escaped, end_of_value(text, escaped)};
}

// One argument is one value, whatever spaces and quotes it has.
std::string redacted_argument(Text word, Text before) {
  if (!is_option(word) && before.find_first_of("=: ") == Text::npos && announces_secret(before))
    return std::string(kHidden);
  const bool has_password = word.find(':') != Text::npos && word.find("://") == Text::npos;
  if (is_among(before, {"-u", "--user"}) && has_password) return std::string(kHidden);
  const bool is_script = before.starts_with('-') && !before.starts_with("--") &&
                         before.ends_with('c');       // sh -c, bash -lc, python -c
  const std::size_t name_begin = skip(word, "+", 0);  // Hydra's +name=value.
  const std::size_t name_end = end_of_run(word, name_begin, is_in_name);
  const Text rest = word.substr(name_end);
  if (!is_script && (rest.starts_with('=') || rest.starts_with(": ")) &&
      names_secret(word.substr(0, name_end))) {
    return std::string(word.substr(0, name_end + (rest[0] == '=' ? 1 : 2))).append(kHidden);
  }
  return redacted_line(word);
}

}  // namespace

std::optional<std::string> without_credentials(std::string_view text) {
  std::optional<std::string> result;
  for (const auto find : {url_user, url_query, known_token}) {
    if (auto hidden = hide_each(result ? *result : text, is_alphanumeric, find))
      result = std::move(hidden);
  }
  return result;
}

std::string redacted_line(std::string_view line) {
  const std::string rest = without_credentials(line).value_or(std::string(line));
  return hide_each(rest, is_in_name, named_value).value_or(rest);
}

std::string redacted_command(const std::vector<std::string>& words) {
  std::string line;
  for (std::size_t i = 0; i < words.size(); ++i) {
    line += (i == 0 ? "" : " ") + redacted_argument(words[i], i == 0 ? Text() : words[i - 1]);
  }
  return line;
}

bool is_plain_identifier(std::string_view name) {
  constexpr std::size_t kLongest = 80;
  const auto belongs = [](char c) { return is_in_token(c) || (c & 0x80) != 0; };
  return !name.empty() && name.size() <= kLongest &&
         std::all_of(name.begin(), name.end(), belongs) && !has_random_stretch(name, true) &&
         !without_credentials(name);
}

bool is_plain_key(std::string_view key) {
  constexpr std::size_t kLongest = 32;
  constexpr std::ptrdiff_t kMostDigits = 6;  // More make an account's number, or a session's.
  return !key.empty() && key.size() <= kLongest && end_of_run(key, 0, is_in_name) == key.size() &&
         std::count_if(key.begin(), key.end(), is_digit) <= kMostDigits &&
         !has_random_stretch(key, true) && !without_credentials(key);
}

std::string redacted_path(std::string_view path) {
  std::string result;
  for (std::size_t open = 0; (open = path.find('[')) != Text::npos;) {
    result += path.substr(0, open + 1);
    path.remove_prefix(open + 1);
    const bool is_text = path.starts_with('\'');
    std::size_t end = is_text ? 1 : skip(path, "-0123456789", 0);
    while (is_text && end < path.size() && path[end] != '\'') end += path[end] == '\\' ? 2 : 1;
    const Text key = is_text ? path.substr(1, end - 1) : path.substr(0, end);
    const bool is_plain =
        result.ends_with("f_locals[") ? is_plain_identifier(key) : is_plain_key(key);
    end = std::min(end + (is_text ? 1 : 0), path.size());
    result += is_plain || end == 0 ? path.substr(0, end) : "*";
    path.remove_prefix(end);
  }
  result += path;
  return without_credentials(result).value_or(result);
}

}  // namespace opmem::detail
