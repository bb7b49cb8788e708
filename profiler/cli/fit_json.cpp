#include <nlohmann/json.hpp>

#include "fit_answer.h"
#include "virtual_gpu.h"

namespace opmem::cli {

std::string answer_json(const FitAnswer& answer) {
  using Json = nlohmann::ordered_json;
  const Verdict verdict = answer.trial.verdict;
  const Trial& shown = answer.shown();
  const bool has_largest = answer.search && verdict == Verdict::kFits;
  Json guesses = Json::array();
  for (const Guess& guess : guesses_of(shown.traces)) {
    guesses.push_back({{"line", guess.line}, {"what", guess.what + guess.within()}});
  }
  Json written = Json::array();
  for (const sandbox::Change& change : shown.effects.changes) written.push_back(change.path);
  const Json object = {
      {"fits", verdict == Verdict::kUnknown ? Json() : Json(verdict == Verdict::kFits)},
      {"capacity", answer.setting.capacity},
      {"margin", answer.setting.margin},
      {"allocated", shown.allocated},
      {"reserved", shown.reserved},
      {"steps", shown.steps},
      {"largest", has_largest ? Json(answer.search->value) : Json()},
      {"guesses", guesses},
      {"written", written}};
  return object.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace opmem::cli
