#include <nlohmann/json.hpp>

#include "cli/commands/fit/fit_output.h"
#include "serving_text.h"

namespace opmem::cli {
namespace {

using Json = nlohmann::ordered_json;
using fit::Verdict;

template <class Value, class Render>
Json or_null(const std::optional<Value>& value, Render render) {
  return value ? Json(render(*value)) : Json();
}

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

template <class Item, class Render>
Json list_of(const std::vector<Item>& items, Render render) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(render(item));
  return list;
}

Json fits_json(const fit::Trial& trial) {
  return trial.verdict == Verdict::kInconclusive ? Json() : Json(trial.verdict == Verdict::kFits);
}

Json trend_json(const fit::Trend& trend) {
  return {{"bytes_per_step", trend.bytes_per_step},
          {"of_peaks", trend.is_of_peaks},
          {"full_by_step", or_null(trend.full_by_step)},
          {"last_step", or_null(trend.last_step)}};
}

Json failure_json(const fit::Trial& trial) {
  const bool has_handler = trial.result.stop == fit::Stop::kOutOfMemory;
  return or_null(trial.failure, [&](const OutOfMemoryReport& failure) -> Json {
    return {
        {"requested", failure.requested},
        {"line", failure.line},
        {"op", failure.op},
        {"phase", name_of(trial.result.failed_in)},
        {"recovered", !trial.has_run_out()},
        {"after_steps", trial.result.steps + trial.result.skipped_steps()},
        {"caught_at", or_null(has_handler ? trial.result.stopped_at : trial.result.retried_at)}};
  });
}

Json stage_json(const fit::Stage& stage) {
  return {{"rank", stage.rank}, {"allocated", stage.allocated}, {"reserved", stage.reserved}};
}

Json missing_call_json(const fit::Trial& trial) {
  if (!trial.cause) return {};
  return or_null(trial.cause->missing, [&](const fit::MissingCall& each) -> Json {
    return {{"call", each.call},
            {"library", or_null(each.library)},
            {"line", or_null(each.line)},
            {"way_round", each.way_round},
            {"went_on", trial.cause->kind == fit::Cause::Kind::kFallback}};
  });
}

Json serving_json(const fit::Serving& serving) {
  return {{"weights", serving.weights},
          {"activation_peak", serving.activation_peak},
          {"kv_cache", std::max<std::int64_t>(serving.kv_cache, 0)},
          {"kv_tokens", std::max(serving.kv_tokens, serving.longest_request)},
          {"max_concurrency", serving.max_concurrency},
          {"max_model_len", serving.max_model_len},
          {"cuda_graphs", serving.cuda_graphs},
          {"version", serving.version}};
}

Json serving_fix_json(const fit::ServingFix& fix) {
  const bool is_shorter = fix.kind == fit::ServingFix::Kind::kMaxModelLen;
  const bool is_share = fix.kind == fit::ServingFix::Kind::kUtilization;
  return {{"kind", name_of(fix.kind)},
          {"value", is_share ? Json(fix.value) : Json(static_cast<std::int64_t>(fix.value))},
          {"peak", nullptr},
          {"results", is_shorter ? "changed" : "same"},
          {"text", serving_fix_text(fix)}};
}

Json fixes_json(const fit::Answer& answer) {
  if (answer.shown().result.serving) return list_of(answer.outlook.serving_fixes, serving_fix_json);
  if (!answer.outlook.budget) return Json::array();
  const fit::Trial& shown = answer.shown();
  return list_of(shown.report().advice(shown.device, answer.outlook.budget), [](const Fix& fix) {
    return Json{
        {"kind", fix.kind}, {"peak", fix.peak}, {"results", fix.results}, {"text", fix.text}};
  });
}

Json reach_json(const fit::Trial& trial) {
  Json ran = Json::array();
  Json not_run = Json::array();
  Json shortened = Json::array();
  Json later;
  Json draws = Json::array();
  Json branches = Json::array();
  std::string stopped_at = trial.result.is_stopped() ? trial.result.stopped_at : "";
  std::int64_t skipped = 0;
  std::int64_t skipped_tokens = 0;
  std::int64_t skipped_passes = 0;
  for (const fit::TraceFile& trace : trial.traces) {
    const fit::ProcessResult& result = trace.result;
    if (result.largest_batch) ran.push_back(name_of(fit::Phase::kLargestBatch));
    for (const fit::Phase phase : result.phases) ran.push_back(name_of(phase));
    for (const fit::Shortened& each : result.shortened) shortened.push_back(each.line);
    for (const auto& [name, value] : result.visits) later[name] = value;
    for (const std::string& line : result.draws) draws.push_back(line);
    for (const std::string& line : result.taken_branches) branches.push_back(line);
    for (const fit::CodeBlock& block : result.not_run) {
      not_run.push_back({{"file", block.file},
                         {"lines", {block.first_line, block.last_line}},
                         {"calls", block.calls}});
    }
    if (stopped_at.empty() && result.is_stopped()) stopped_at = result.stopped_at;
    skipped += result.skipped_steps();
    skipped_tokens += result.skipped_tokens;
    skipped_passes += result.skipped_passes;
  }
  return {{"complete", trial.is_complete()},
          {"stopped_at", or_null(stopped_at)},
          {"phases", ran},
          {"skipped_steps", skipped},
          {"skipped_tokens", skipped_tokens},
          {"skipped_passes", skipped_passes},
          {"shortened", shortened},
          {"later_steps", later},
          {"draws", draws},
          {"branches", branches},
          {"not_run", not_run},
          {"idle_optimizer", or_null(trial.result.idle_optimizer)}};
}

Json outlook_json(const fit::Outlook& outlook) {
  const auto spread = [](const fit::PeakSpread& each) { return Json{each.low, each.high}; };
  const auto cards = [](const fit::OtherCards& each) {
    return Json{{"would_fit", each.would_fit}, {"might_fit", each.might_fit}};
  };
  return {{"growth", or_null(outlook.growth, trend_json)},
          {"step_peaks", or_null(outlook.spread, spread)},
          {"other_cards", or_null(outlook.other_cards, cards)},
          {"budget", or_null(outlook.budget)}};
}

}  // namespace

std::string answer_json(const fit::Answer& answer) {
  const fit::Trial& shown = answer.shown();
  const bool has_largest = answer.search && answer.trial.verdict == Verdict::kFits;
  const auto guess = [](const fit::Guess& each) {
    return Json{{"kind", traits_of(each.kind).name},
                {"line", each.line},
                {"what", words_for(each.kind, each.subject) + libraries_text(each)}};
  };
  const auto range = [](const fit::PeakRange& each) { return Json{each.low, each.high}; };
  const auto card = [](const fit::CardPeaks& each) {
    return Json{
        {"device", each.device.str()}, {"allocated", each.allocated}, {"reserved", each.reserved}};
  };
  const auto refusal = [](const sandbox::Refusal& each) {
    return Json{{"target", each.target}, {"line", each.place}};
  };
  const auto expandable = [](const fit::Trial& trial) {
    return Json{{"fits", fits_json(trial)}, {"reserved", trial.reserved}};
  };
  const auto change = [](const fit::ChangeResult& each) {
    return Json{{"change", to_string(each.change)},
                {"applied", each.is_applied},
                {"edit", or_null(each.edit)}};
  };
  const auto margin = [&](const fit::Margin& each) {
    return each.bytes(answer.request.communicators);
  };
  Json object = {
      {"fits", fits_json(answer.trial)},
      {"cause", or_null(answer.trial.cause, cause_text)},
      {"changes", list_of(change_results(answer.request, shown), change)},
      {"capacity", answer.request.capacity},
      {"margin", margin(answer.request.margin)},
      {"high_margin", or_null(answer.request.high_margin, margin)},
      {"fits_high_margin", or_null(answer.fits_high_margin)},
      {"torch_version", or_null(shown.result.torch_version)},
      {"allocated", shown.allocated},
      {"reserved", shown.reserved},
      {"range", or_null(answer.range, range)},
      {"outside", shown.outside + shown.direct},
      {"managed", shown.result.managed},
      {"paged_out", shown.paged_out},
      {"host", shown.host},
      {"host_ranks", answer.host.ranks},
      {"host_total", answer.host.most},
      {"host_memory", or_null(answer.host.limit)},
      {"offloaded", shown.result.offloaded_to_cpu + shown.result.offloaded_to_disk},
      {"cards", list_of(shown.cards, card)},
      {"ranks", std::max<std::int64_t>(shown.result.ranks, 1)},
      {"rank", shown.result.rank},
      {"stages", list_of(shown.stages, stage_json)},
      {"missing_call", missing_call_json(answer.trial)},
      {"steps", shown.result.steps},
      {"largest", has_largest ? Json(answer.search->value) : Json()},
      {"out_of_memory", failure_json(answer.trial)},
      {"expandable_segments", or_null(answer.expandable, expandable)},
      {"fixes", fixes_json(answer)},
      {"guesses", list_of(guesses_of(shown), guess)},
      {"written", list_of(shown.effects.changes, [](auto& change) { return change.path; })},
      {"refused", list_of(shown.effects.refusals, refusal)}};
  object.update(reach_json(shown));
  object.update(outlook_json(answer.outlook));
  object["serving"] = or_null(shown.result.serving, serving_json);
  return object.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace opmem::cli
