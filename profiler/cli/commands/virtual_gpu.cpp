#include "cli/commands/virtual_gpu.h"

#include <fmt/core.h>
#include <opmem/detail/notes.h>

#include <algorithm>
#include <cstdlib>

#include "strings/strings.h"

namespace opmem::cli {
namespace {

// The text reads "PLACE WHAT", and a place reads "LINE" or "LINE (in A LIBRARY'S LINE)".
Guess parse_guess(const std::string& text, const std::string& place) {
  constexpr std::string_view kIn = " (in ";
  if (place.empty() || !text.starts_with(place + ' ')) return {"", text};
  const std::size_t in = place.ends_with(')') ? place.rfind(kIn) : std::string::npos;
  Guess guess{place.substr(0, in), text.substr(place.size() + 1)};
  if (in != std::string::npos) {
    guess.libraries.emplace_back(place.begin() + in + kIn.size(), place.end() - 1);
  }
  return guess;
}

}  // namespace

std::string Guess::within() const {
  if (libraries.empty()) return "";
  const std::size_t more = libraries.size() - 1;
  return fmt::format(" (in {}{})", libraries[0],
                     more == 0 ? "" : fmt::format(" and {} more", more));
}

void add_guesses(const Report& report, std::vector<Guess>& guesses) {
  for (int number = 1;; ++number) {
    const std::string key = fmt::format("guess.{}", number);
    const std::string text = detail::note_of(report, key.c_str());
    if (text.empty()) return;
    const Guess guess = parse_guess(text, detail::note_of(report, (key + ".place").c_str()));
    const auto same = std::find_if(guesses.begin(), guesses.end(), [&](const Guess& other) {
      return other.line == guess.line && other.what == guess.what;
    });
    if (same == guesses.end()) {
      guesses.push_back(guess);
    } else if (!guess.libraries.empty() &&
               std::count(same->libraries.begin(), same->libraries.end(), guess.libraries[0]) ==
                   0) {
      same->libraries.push_back(guess.libraries[0]);
    }
  }
}

std::string guesses_text(const std::vector<Trace>& traces) {
  std::vector<Guess> guesses;
  for (const Trace& trace : traces) add_guesses(trace.report, guesses);
  return guesses_text(guesses);
}

std::string guesses_text(const std::vector<Guess>& guesses) {
  std::string text;
  for (const Guess& guess : guesses) {
    const std::string place = guess.line.empty() ? "" : guess.line + guess.within() + ' ';
    text += fmt::format("  {}\n", report::printable(place + guess.what));
  }
  return text.empty() ? "" : "\nThe virtual GPU guessed at these lines:\n" + text;
}

}  // namespace opmem::cli
