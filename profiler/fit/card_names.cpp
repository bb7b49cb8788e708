#include "card_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "strings/strings.h"

namespace opmem::fit {
namespace {

using virtual_gpu::Card;
using Words = std::vector<std::string>;

constexpr std::array<std::string_view, 4> kBrands{"nvidia", "tesla", "geforce", "rtx"};

// In lower case, and without the brands, which tell no two cards apart.
Words words_of_name(std::string_view name) {
  Words words(1);
  for (const unsigned char letter : name) {
    if (std::isalnum(letter) == 0) {
      words.emplace_back();
      continue;
    }
    words.back() += static_cast<char>(std::tolower(letter));
    if (std::count(kBrands.begin(), kBrands.end(), words.back()) != 0) words.back().clear();
  }
  std::erase(words, "");
  return words;
}

// Whether `text` is some of `words` in a row, since people put spaces anywhere or nowhere.
bool is_made_of(std::string_view text, const Words& words) {
  std::vector<bool> is_reached(text.size() + 1);
  is_reached[0] = true;
  for (std::size_t at = 0; at < text.size(); ++at) {
    for (const std::string& word : words) {
      if (is_reached[at] && text.substr(at).starts_with(word)) is_reached[at + word.size()] = true;
    }
  }
  return is_reached.back();
}

bool describes(const Words& typed, const Card& card) {
  const Words own = words_of_name(fmt::format("{} {} {}", card.words, card.key, card.name));
  Words allowed = own;
  for (const std::string& word : own) {
    if (!word.ends_with("gb")) continue;
    for (const char* const unit : {"", "g", "gib"})
      allowed.push_back(word.substr(0, word.size() - 2) + unit);
  }
  const std::string text = report::join(typed, "");
  return text.find(own.front()) != std::string::npos && is_made_of(text, allowed);
}

// As far as the end of its first number: "h200" of "H200 NVL".
std::string stem_of(const Words& name) {
  constexpr const char* kDigits = "0123456789";
  std::string stem = report::join(name, " ");
  stem = stem.substr(0, stem.find_first_not_of(kDigits, stem.find_first_of(kDigits)));
  std::erase(stem, ' ');
  return stem;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    const std::vector<std::size_t> above = row;
    ++row[0];
    for (std::size_t i = 0; i < to.size(); ++i)
      row[i + 1] = std::min({row[i] + 1, above[i + 1] + 1, above[i] + (letter == to[i] ? 0 : 1)});
  }
  return row.back();
}

std::string unknown_card_text(const std::string& name, const char* option) {
  const std::string stem = stem_of(words_of_name(name));
  std::map<std::size_t, Words> by_distance;
  Words keys;
  for (const Card& card : virtual_gpu::kCards) {
    by_distance[edit_distance(stem, stem_of(words_of_name(card.key)))].emplace_back(card.key);
    keys.emplace_back(card.key);
  }
  const auto& [distance, nearest] = *by_distance.begin();
  const bool is_alike = 2 * distance < stem.size();
  return fmt::format("{} has no card '{}'.{} The cards are {}", option, report::printable(name),
                     is_alike ? " The nearest name is " + report::join(nearest, " or ") + '.' : "",
                     report::join(keys, ", "));
}

}  // namespace

virtual_gpu::Machine machine_named(const std::string& text, const char* option) {
  const std::string name = text.substr(0, text.find(':'));
  const Words typed = words_of_name(name);
  for (const Card& card : virtual_gpu::kCards) {
    if (!describes(typed, card)) continue;
    const auto machine =
        virtual_gpu::parse_machine(std::string(card.key) + text.substr(name.size()));
    if (machine) return *machine;
    throw std::invalid_argument(
        fmt::format("{} takes CARD or CARD:COUNT, with a COUNT from 1 to {}, not '{}'", option,
                    virtual_gpu::kMaxCards, report::printable(text)));
  }
  throw std::invalid_argument(unknown_card_text(name, option));
}

}  // namespace opmem::fit
