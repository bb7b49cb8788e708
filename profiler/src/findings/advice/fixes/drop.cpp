// `drop`: a block that only a variable keeps dies after its last use.

#include "findings/advice/fixes/releases.h"

namespace opmem::report::advice {
namespace {

struct Dropping {
  Deaths deaths;
  Index largest = 0;
  Release release;  // The largest's.
  bool is_code_known = true;
  std::map<std::pair<Tick, Tick>, Tick>
      replacements;  // When the old value dies, and when it could.

  /// The old value may hold more than its own tensors, such as a graph.
  void add_all_that_is_replaced(const Program& program) {
    for (const Index life : program.born_in(0, replacements.empty() ? 0 : kNever)) {
      const History::Life& block = program.life(life);
      const auto after = replacements.upper_bound({block.died, kNever});
      if (after == replacements.begin()) continue;
      const auto [dies_in, sooner] = *std::prev(after);
      const auto uses = program.uses_of(life);
      if (block.died < dies_in.second && (uses.empty() ? block.born : uses.back().tick) < sooner)
        deaths.add(program, life, sooner);
    }
  }
};

// The line of a framework's own op is the same for all of its callers.
std::string made_at(const Program& program, Index life) {
  std::string line = program.line_of_life(life);
  if (program.origin(life).place.stack != 0 || (program.framework.is_torch && line != kUnknown))
    return line;
  const Index op = program.life(life).op;
  return program.call_text(program.op(op).outer != 0 ? program.op(op).outer : op);
}

std::vector<std::string> variables_of(const Program& program, Id statement) {
  std::vector<std::string> names;
  for (const UserCode::Statement* const each : program.code.variables_at(statement))
    names.emplace_back(program.text(each->variable));
  return names;
}

DropTensor drop_change(const Search& search, const std::string& line, const Dropping& dropping) {
  const Program& program = search.program;
  const History::Life& largest = program.life(dropping.largest);
  const RetainerFacts* const holder = search.retainers.of_origin(largest.block.origin);
  const Release& release = dropping.release;
  std::string last_use = release.call == 0 ? "" : program.call_text(release.call);
  if (release.statement != 0) last_use = line_of(program.state, 0, release.statement);
  return {.line = line,
          .dtype = program.text(program.state.dictionary().tensors[largest.block.tensor].dtype),
          .shape = program.shape_of(dropping.largest),
          .path = holder != nullptr && holder->has_holder() ? holder->path : "",
          .attribute = program.text(largest.attribute),
          .is_model_result = largest.returned,
          .last_use = last_use,
          .after_loop = release.after_loop,
          .has_stacks = release.call == 0,
          .replaced = release.is_replaced ? variables_of(program, release.statement)
                                          : std::vector<std::string>()};
}

}  // namespace

void find_drops(Search& search) {
  constexpr std::size_t kMostLines = 12;
  const Program& program = search.program;
  if (program.framework.may_hide_uses()) return;
  const auto release_of = find_releases(search);
  // With no stack, blocks are one variable's only if they also share a shape and a last call.
  using Key = std::tuple<std::string, Id, Id, bool>;
  std::map<Key, Dropping> by_line;
  for (const Index life : program.born_in(0, kNever)) {
    const Release release = release_of(life);
    const Tick tick = release.tick;
    const History::Life& block = program.life(life);
    if (tick >= block.died || program.born_in(tick, block.died).empty()) continue;
    // These have fixes of their own.
    const RetainerFacts* const holder = search.retainers.of_origin(block.block.origin);
    if (holder != nullptr && (holder->has(RetainerFacts::Reason::kGarbage) ||
                              holder->has(RetainerFacts::Reason::kView) ||
                              (holder->has(RetainerFacts::Reason::kNative) &&
                               !program.framework.names_operands && program.framework.has_python)))
      continue;
    // A step such as ".<cache>" is inside an object, where no `del` reaches.
    if (holder != nullptr && holder->path.find(".<") != std::string::npos) continue;
    const std::string line =
        release.is_replaced ? line_of(program.state, 0, release.statement) : made_at(program, life);
    Dropping& dropping = by_line[{line, release.call == 0 ? 0 : block.block.tensor,
                                  program.op(release.call).node, release.is_replaced}];
    dropping.deaths.add(program, life, tick);
    if (release.is_replaced) dropping.replacements[release.replaced_in] = tick;
    dropping.is_code_known &= release.is_code_known;
    if (block.block.size < program.life(dropping.largest).block.size) continue;
    dropping.largest = life;
    dropping.release = release;
  }
  std::vector<std::pair<Key, Dropping>> lines(by_line.begin(), by_line.end());
  std::stable_sort(lines.begin(), lines.end(), [](const auto& a, const auto& b) {
    return a.second.deaths.bytes > b.second.deaths.bytes;
  });
  lines.resize(std::min(lines.size(), kMostLines));
  for (auto& [key, dropping] : lines) {
    dropping.add_all_that_is_replaced(program);
    dropping.deaths.add_inherited(program);
    if (dropping.deaths.bytes < search.least()) continue;
    Fix& fix = search.add(Cost::kNothing, drop_change(search, std::get<0>(key), dropping),
                          dropping.deaths);
    if (!dropping.is_code_known) fix.caveat = Caveat{Caveat::Kind::kLaterReadsUnknown};
    fix.is_bound = dropping.release.is_replaced;  // Code that read it may have kept it too.
  }
}

}  // namespace opmem::report::advice
