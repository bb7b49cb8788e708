#include "findings/out_of_memory/failures.h"

#include <opmem/detail/notes.h>

#include "query/views.h"

namespace opmem::report {
namespace {

FailedAllocation explain(const State& state, const replay::analyses::Failure& failure) {
  const replay::Origin& origin = state.process.origins[failure.moment.origin];
  FailedAllocation found{failure.requested, op_of(state, origin), line_of(state, origin),
                         when_of(state, failure.moment)};
  found.held = view_at(state, state.dictionary().device(origin.device), failure, found.counts);
  found.cause = cause_of(state, failure, found.held.reconciliation);
  found.is_in_trial = !state.process.note(detail::kTrialNote).empty();
  return found;
}

}  // namespace

std::vector<FailedAllocation> failed_allocations(const State& state) {
  std::vector<FailedAllocation> all;
  all.reserve(state.analyses.failures.kept.size());
  for (const replay::analyses::Failure& failure : state.analyses.failures.kept)
    all.push_back(explain(state, failure));
  return all;
}

std::optional<FailedAllocation> failure_explained_by_scan(const State& state) {
  if (state.analyses.failures.kept.empty()) return {};
  FailedAllocation latest = explain(state, state.analyses.failures.kept.back());
  const std::optional<Unwanted>& unwanted = latest.cause.unwanted;
  if (!unwanted || unwanted->scan != state.analyses.retainers.last.ticket) return {};
  return latest;
}

}  // namespace opmem::report
