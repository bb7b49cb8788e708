#include "virtual_gpu.h"

#include <fmt/core.h>
#include <opmem/detail/notes.h>

#include <algorithm>
#include <cstdlib>

#include "report/text.h"
#include "system.h"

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

virtual_gpu::Machine machine_named(const std::string& machine, const char* option) {
  const std::optional<virtual_gpu::Machine> parsed = virtual_gpu::parse_machine(machine);
  if (!parsed) {
    std::vector<std::string> cards;
    cards.reserve(virtual_gpu::kCards.size());
    for (const virtual_gpu::Card& card : virtual_gpu::kCards) cards.emplace_back(card.key);
    throw std::invalid_argument(fmt::format(
        "{} takes CARD or CARD:COUNT, not '{}'. The cards are {}, and COUNT is 1 to {}", option,
        report::printable(machine), report::join(cards, ", "), virtual_gpu::kMaxCards));
  }
  return *parsed;
}

void use_virtual_gpu(const virtual_gpu::Machine& machine) {
  const std::filesystem::path folder =
      (program_folder() / OPMEM_BIN_TO_LIB / "opmem_virtual_gpu").lexically_normal();
  // The loader would only warn, and the command would go on to a real card.
  if (!exists(folder / "libcuda.so.1") ||
      folder.native().find_first_of(":;") != std::string::npos) {
    throw std::runtime_error(
        fmt::format("the virtual GPU needs {}, with no ':' or ';' in its path: install opmem again",
                    report::printable((folder / "libcuda.so.1").native())));
  }
  const std::string count = machine.count == 1 ? "" : fmt::format(":{}", machine.count);
  setenv(virtual_gpu::kCardVariable, (std::string(machine.card->key) + count).c_str(), 1);
  // By its path, in case a script sets a search path of its own. LD_PRELOAD cannot hold a space.
  const bool has_space = folder.native().find(' ') != std::string::npos;
  for (const char* const library : {"libnvidia-ml.so.1", "libcuda.so", "libcuda.so.1"}) {
    prepend("LD_PRELOAD", has_space ? library : (folder / library).native());
  }
  prepend("LD_LIBRARY_PATH", folder);
  prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
  setenv("TRITON_LIBCUDA_PATH", folder.c_str(), 1);
  unsetenv("CUDA_VISIBLE_DEVICES");  // It was about the machine's own cards.
}

std::string Guess::within() const {
  if (libraries.empty()) return "";
  const std::size_t more = libraries.size() - 1;
  return fmt::format(" (in {}{})", libraries[0],
                     more == 0 ? "" : fmt::format(" and {} more", more));
}

std::vector<Guess> guesses_of(const std::vector<Trace>& traces) {
  std::vector<Guess> all;
  for (const Trace& trace : traces) {
    for (int number = 1;; ++number) {
      const std::string key = fmt::format("guess.{}", number);
      const std::string text = detail::note_of(trace.report, key.c_str());
      if (text.empty()) break;
      const Guess guess =
          parse_guess(text, detail::note_of(trace.report, (key + ".place").c_str()));
      const auto same = std::find_if(all.begin(), all.end(), [&](const Guess& other) {
        return other.line == guess.line && other.what == guess.what;
      });
      if (same == all.end()) {
        all.push_back(guess);
      } else if (!guess.libraries.empty() &&
                 std::count(same->libraries.begin(), same->libraries.end(), guess.libraries[0]) ==
                     0) {
        same->libraries.push_back(guess.libraries[0]);
      }
    }
  }
  return all;
}

std::string guesses_text(const std::vector<Trace>& traces) {
  std::string text;
  for (const Guess& guess : guesses_of(traces)) {
    const std::string place = guess.line.empty() ? "" : guess.line + guess.within() + ' ';
    text += fmt::format("  {}\n", report::printable(place + guess.what));
  }
  return text.empty() ? "" : "\nThe virtual GPU guessed at these lines:\n" + text;
}

}  // namespace opmem::cli
