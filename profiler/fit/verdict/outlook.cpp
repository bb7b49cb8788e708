#include "outlook.h"

#include <algorithm>

namespace opmem::fit {
namespace {

OtherCards cards_for(const TrialRequest& request, const Trial& unlimited) {
  std::vector<virtual_gpu::Card> cards(virtual_gpu::kCards.begin(), virtual_gpu::kCards.end());
  std::stable_sort(cards.begin(), cards.end(), [](auto& a, auto& b) { return a.bytes < b.bytes; });
  OtherCards found;
  for (const virtual_gpu::Card& card : cards) {
    const auto room_with = [&](const Margin& own) {
      const Margin& margin = request.high_margin ? own : request.margin;
      return static_cast<std::int64_t>(card.bytes) - margin.bytes(request.communicators);
    };
    const std::int64_t room = room_with(usual_margin(card));
    if (room <= request.room() || room < unlimited.allocated + unlimited.outside) continue;
    // Before Ampere there is no flash attention, so a run on a later card says little of it.
    const bool lacks_kernels =
        card.architecture.major < 8 && request.machine.card->architecture.major >= 8;
    const bool is_roomy = room_with(high_margin(card)) >= unlimited.reserved && !lacks_kernels;
    (is_roomy ? found.would_fit : found.might_fit).emplace_back(card.key);
  }
  return found;
}

// Fixes predict allocated bytes, so a twentieth is left for fragments, or what this run wasted.
std::int64_t budget_for(const Trial& unlimited, std::int64_t room) {
  const double share =
      unlimited.allocated > room - room / 20
          ? 0.95
          : static_cast<double>(unlimited.allocated) /
                std::max(unlimited.allocated, unlimited.reserved - unlimited.outside);
  return static_cast<std::int64_t>(share * room);
}

}  // namespace

Outlook outlook_of(const TrialRequest& request, Verdict verdict, const Trial& shown) {
  Outlook outlook;
  if (!shown.has_figures()) return outlook;
  if (shown.result.serving) {  // An engine fills any card, so its peak says nothing of its need.
    if (verdict == Verdict::kTooLarge) outlook.serving_fixes = serving_fixes(request, shown);
    return outlook;
  }
  outlook.growth = worst_of(shown.traces.front().growth);
  if (verdict == Verdict::kFits) {
    if (!outlook.growth) outlook.spread = find_spread(shown.report(), shown.result);
  } else if (verdict == Verdict::kTooLarge && !shown.filling) {
    if ((!outlook.growth || shown.is_complete()) && !shown.is_lower_bound())
      outlook.other_cards = cards_for(request, shown);
    if (shown.allocated != 0 && shown.outside < request.room())
      outlook.budget = budget_for(shown, request.room() - shown.outside);
  }
  return outlook;
}

}  // namespace opmem::fit
