// What the detectors of wasted memory share. Each has a file, with one of the functions at the end.
#pragma once

#include <set>

#include "findings/advice/evidence/op_call.h"
#include "findings/advice/fix.h"

namespace opmem::report::advice {

using Form = Waste::Form;
using Lives = std::vector<Index>;

/// The blocks that a remedy shrinks or frees sooner.
struct Savings {
  std::map<Index, double> kept;  // The share of each block's size that stays.
  Deaths deaths;

  Savings() = default;
  explicit Savings(const Lives& lives, double share = 0) { shrink(lives, share); }

  void shrink(const Lives& lives, double share = 0);
  void operator()(Spans& spans) const;
};

struct Terms {
  bool is_bound = true;
  /// The program may be as it was meant to be, so the remedy only trades something for memory.
  bool is_trade_off = false;
  std::optional<Caveat::Kind> caveat = {};
};

class Suspects {
 public:
  /// `whole` is the state of the whole run, which the history may leave steps out of.
  Suspects(Search& search, const State& whole, c10_mem::Device device);

  Search& search;
  const Program& program;
  const State& whole;
  const c10_mem::Device device;

  /// Sets aside the blocks that the fixes from `first` on take out of the peak at no cost.
  void explain_by_fixes(std::size_t first);
  bool is_explained(Index life) const { return explained_[life]; }
  /// It has a known cause with no remedy, so later detectors leave it be.
  void excuse(Index life) { explained_[life] = true; }

  bool is_at_peak(Index life) const;
  /// The blocks at the peak that pass the test, largest first.
  Lives at_peak(const std::function<bool(Index)>& test) const;
  /// Of those that no fix explains: one list for each stack that has a twentieth of the peak.
  std::vector<Lives> sites_at_peak(const std::function<bool(Index)>& test) const;
  /// At any time.
  Lives all(const std::function<bool(Index)>& test) const;
  /// All blocks that these blocks' stacks made with the same op, but for much smaller ones.
  Lives alike(const Lives& lives) const;

  std::int64_t size(Index life) const { return program.life(life).block.size; }
  std::int64_t bytes(const Lives& lives) const;
  std::int64_t share_of_peak(std::int64_t divisor) const { return search.peak.bytes / divisor; }
  Role role(Index life) const { return program.life(life).block.role; }
  Id stack(Index life) const { return program.origin(life).place.stack; }
  /// The outer op that made it, if the history has its birth.
  Index maker(Index life) const { return program.op(program.life(life).op).outer; }
  /// That op's name, without "aten::". It is also known for older blocks.
  std::string_view op_name(Index life) const;
  const std::string& dtype(Index life) const;
  const std::string& module(Index life) const;
  std::int64_t elements(Index life) const;
  std::string line_of_op(Index op) const;
  /// Whether the stack has a frame in a file whose path has `file`, of that function if one is
  /// named.
  bool has_frame(Id stack, std::string_view file, std::string_view function = {}) const;
  bool is_from(Index life, std::string_view file, std::string_view function = {}) const {
    return has_frame(stack(life), file, function);
  }

  /// Weights, their gradients and the optimizer's state.
  bool is_model_state(Index life) const;
  /// Every read of it is an op in the trace, unless compiled code reads it.
  bool has_known_uses(Index life) const;
  /// The outer ops outside backward that read its values, in order. 0 is a read with no op.
  std::vector<Index> readers(Index life) const;
  /// Whether each reader takes a small part, as batches are taken from a data set.
  bool is_read_in_parts(Index life) const;
  /// The path of the retainer of the blocks from its origin. Empty if none is known.
  std::string holder(Index life) const;
  /// The same for a block that the last scan saw, which may have a path of its own.
  std::string own_holder(Index life) const;
  /// What backward makes for the ops in a span of time, if it is at least that large.
  Lives gradients_in(Tick begin, Tick end, std::int64_t least) const;
  /// Whether the block was freed, or the program ran to its end.
  bool is_settled(Index life) const;

  /// It has the facts of the largest block, and the sum of those at the peak.
  Waste describe(Form form, const Lives& lives) const;
  /// Adds the fix if it saves enough to be worth reading, and then returns true.
  bool offer(Waste waste, Savings savings, Terms terms = {});
  /// For memory that this device's peak does not count, such as a pool's free space.
  void offer_beyond_peak(Waste waste, std::int64_t bytes, Terms terms = {});

 private:
  void add_precursors(Savings& savings) const;
  /// Whether an earlier cause is about nearly the same blocks, which are sorted.
  bool is_repeat(const Lives& edited) const;

  Lives at_peak_;
  std::vector<bool> explained_;
  std::vector<Lives> offered_;  // For each cause so far, the blocks that it takes out of the peak.
  mutable std::map<std::tuple<Id, std::string_view, std::string_view>, bool> frames_;
};

/// Ignore waste under this size, whatever the peak.
inline constexpr std::int64_t kLeastWaste = std::int64_t{2} << 20;

/// Under this size, a part of a healthy program is not worth trading for time or precision.
inline constexpr std::int64_t kLargeTradeOff = std::int64_t{256} << 20;

/// How many different elements a tensor has, since a broadcast one repeats them.
std::int64_t distinct_elements(const Operand& operand);
bool is_product(std::string_view op);
/// "ResNet" for "ResNet.layer1.0".
std::string model_of(const std::string& module);
/// The longest start that two paths share, cut between their parts.
std::string common_path(const std::string& first, const std::string& second);

void find_unread(Suspects& suspects);
void find_attention(Suspects& suspects);
void find_bulges(Suspects& suspects);
void find_large_calls(Suspects& suspects);
void find_oversized(Suspects& suspects);
void find_long_batches(Suspects& suspects);
void find_float32_activations(Suspects& suspects);
void find_temporaries(Suspects& suspects);
void find_planned_waste(Suspects& suspects);
void find_array_waste(Suspects& suspects);
void find_duplicates(Suspects& suspects);
void find_recast_weights(Suspects& suspects);
void find_wide_types(Suspects& suspects);
void find_unused(Suspects& suspects);
void find_disproportions(Suspects& suspects);
void find_misplaced(Suspects& suspects);
void find_queues(Suspects& suspects);
void find_gathered(Suspects& suspects);
void find_graph_cycles(Suspects& suspects);
void find_kept_graphs(Suspects& suspects);
void find_shape_caches(Suspects& suspects);

}  // namespace opmem::report::advice
