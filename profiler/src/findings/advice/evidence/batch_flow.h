// Follows a batch's samples from op to op, to see where they meet.
//
// The batch's place is kept for each storage, as the distance from one sample to the next. So views
// need no rules: an operand's own strides tell which of its dimensions has the samples.
#pragma once

#include "findings/advice/evidence/dimensions.h"
#include "findings/advice/evidence/ignored_targets.h"

namespace opmem::report::advice {

/// Why smaller batches would give other values.
using Obstacle = Caveat::Kind;

/// How a storage's values depend on the batch.
struct Dependence {
  enum class Kind : std::uint8_t {
    kNone,
    kPerSample,  // Each element comes from one sample.
    kMean,       // Linear in means over the batch, so it is the mean of its values for the parts.
    kSum,
    kEntangled,
  } kind = Kind::kNone;

  std::int64_t sample_stride = 0;  // For kPerSample, in bytes.
  Obstacle obstacle = {};          // For kEntangled.
  Index op = 0;                    // For the last three kinds, where it became so.

  /// For kNone: byte strides, from and below, along which the values differ, as a weight's do.
  std::vector<std::pair<std::int64_t, std::int64_t>> varies = {};
  bool is_data = false;  // For kNone: it may yet turn out to hold samples.
  bool is_arange = false;
  bool is_step_total = false;  // A count over all of an update's batches, however they are split.

  bool is_from_model = false;
  bool is_from_earlier_batch = false;
  std::size_t round = 0;
};

class BatchFlow {
 public:
  /// `rounds_per_step`: how many batches an update sums today.
  BatchFlow(const Program& program, std::int64_t rounds_per_step);

  void begin_round(std::int64_t batch);
  /// Call it for a round's outer ops, in order.
  void follow(const OpCall& call, bool has_model_begun);
  /// Python got a value of the batch at this op, and any later number may come from it.
  void note_host_read(Index op) { host_read_ = op; }

  const Dependence& of(const Operand& operand);
  /// The model's weights, buffers and tensor attributes.
  bool is_model_state(const Operand& operand) const;

 private:
  /// Index i of the dimension is sample i / inner, modulo the batch size.
  struct Axis {
    int dim = 0;
    std::int64_t inner = 1;
  };

  Dependence& entry(const Operand& operand);
  void seed(const Operand& operand);
  std::optional<Axis> axis_of(const Operand& operand);
  bool varies_along(const Operand& operand, int dim);

  void follow_read(const OpCall& call, bool has_model_begun);
  Dependence result_of(const OpCall& call, const std::optional<Dimensions>& dims,
                       std::size_t result);
  Dependence without_batch(const OpCall& call, const std::optional<Dimensions>& dims,
                           std::size_t result);
  Dependence from_samples(const OpCall& call, const Dimensions& dims, std::size_t result);
  Dependence reshaped(const OpCall& call);
  Dependence from_totals(const OpCall& call);
  bool scales_by_size(const OpCall& call) const;
  bool is_inside(const OpCall& call, std::string_view file, std::string_view function) const;

  const Program& program_;
  const IgnoredTargets targets_;
  const double rounds_per_step_;
  std::map<Index, Dependence> storages_;
  std::size_t round_ = 0;
  std::int64_t batch_ = 0;
  Index host_read_ = 0;
};

}  // namespace opmem::report::advice
