#include "cli/commands/virtual_gpu.h"

#include <fmt/core.h>

#include "strings/strings.h"

namespace opmem::cli {

std::string libraries_text(const fit::Guess& guess) {
  if (guess.libraries.empty()) return "";
  const std::size_t more = guess.libraries.size() - 1;
  return fmt::format(" (in {}{})", guess.libraries[0],
                     more == 0 ? "" : fmt::format(" and {} more", more));
}

std::string guesses_text(const std::vector<Trace>& traces) {
  std::vector<fit::Guess> guesses;
  for (const Trace& trace : traces) fit::add_guesses(trace.report, guesses);
  return guesses_text(guesses);
}

std::string guesses_text(const std::vector<fit::Guess>& guesses) {
  std::string text;
  for (const fit::Guess& guess : guesses) {
    const std::string place = guess.line.empty() ? "" : guess.line + libraries_text(guess) + ' ';
    text += fmt::format("  {}\n", report::printable(place + words_for(guess.kind, guess.subject)));
  }
  return text.empty() ? "" : "\nThe virtual GPU guessed at these lines:\n" + text;
}

}  // namespace opmem::cli
