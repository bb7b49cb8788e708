// Trains a small MLP under a profile: how a framework embeds opmem.
#include <iostream>

#include "ops.h"

namespace {

using opmem::Role;

struct Layer {
  std::string name;
  Tensor weight;
};

Tensor random_tensor(Eigen::Index rows, Eigen::Index columns, float scale,
                     const opmem::BlockName& name) {
  OPMEM_RECORD_OPERATOR("random");
  Tensor tensor(rows, columns, name);
  *tensor = Tensor::Matrix::Random(rows, columns) * scale;
  return tensor;
}

std::vector<Layer> make_layers(const std::vector<Eigen::Index>& widths) {
  std::vector<Layer> layers;
  for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
    const std::string name = "layer" + std::to_string(i);
    const opmem::Tag tag(name);
    const float scale = 2 / std::sqrt(static_cast<float>(widths[i]));
    layers.push_back(
        {name, random_tensor(widths[i], widths[i + 1], scale, {"weight", Role::kParameter})});
  }
  return layers;
}

std::vector<Tensor> forward(ThreadPool& pool, const std::vector<Layer>& layers,
                            const Tensor& input) {
  OPMEM_RECORD_FUNCTION("forward");
  std::vector<Tensor> outputs;
  for (const Layer& layer : layers) {
    const opmem::Tag tag(layer.name);
    outputs.push_back(matmul(pool, outputs.empty() ? input : outputs.back(), layer.weight,
                             {"output", Role::kActivation}));
    if (&layer != &layers.back()) relu_in_place(outputs.back());
  }
  return outputs;
}

// Updates the weights, and returns the loss.
float backward(ThreadPool& pool, const std::vector<Layer>& layers, const Tensor& input,
               std::vector<Tensor> outputs, const Tensor& target) {
  OPMEM_RECORD_FUNCTION("backward");
  const float loss = (*outputs.back() - *target).squaredNorm() / static_cast<float>(target.rows());
  Tensor error = mse_backward(outputs.back(), target);
  while (!outputs.empty()) {
    outputs.pop_back();
    const Layer& layer = layers[outputs.size()];
    const opmem::Tag tag(layer.name);
    const Tensor& layer_input = outputs.empty() ? input : outputs.back();
    const Tensor gradient =
        matmul(pool, transpose(layer_input), error, {"gradient", Role::kGradient});
    if (!outputs.empty()) {
      error = matmul(pool, error, transpose(layer.weight), {"error", Role::kTemporary});
      relu_backward_in_place(error, layer_input);
    }
    *layer.weight -= 0.02F * *gradient;
  }
  return loss;
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  ThreadPool pool(2);
  opmem::Profiler profiler({.record_shapes = true, .with_stack = true});

  const opmem::Tag model("mlp");
  const std::vector<Layer> layers = make_layers({64, 256, 128, 10});
  const Tensor input = random_tensor(128, 64, 1, {"input", Role::kInput});
  const Tensor target = random_tensor(128, 10, 1, {"target", Role::kInput});
  std::vector<float> losses;
  for (int step = 0; step < 10; ++step) {
    losses.push_back(backward(pool, layers, input, forward(pool, layers, input), target));
    opmem::step();
  }

  const opmem::Report report = profiler.stop();
  const opmem::MemoryView peak = report.peak();
  std::cout << "loss " << losses.front() << " -> " << losses.back() << '\n'
            << report.key_averages({.group_by_input_shape = true})
                   .table({.sort_by = "cpu_memory_peak", .row_limit = 10})
            << '\n'
            << peak.text;

  // Every block that the trainer allocates has a role, and a name beneath the model's tag.
  const bool all_named =
      std::all_of(peak.blocks.begin(), peak.blocks.end(), [](const opmem::Block& block) {
        return block.attribution->tag.starts_with("mlp:") &&
               block.attribution->role != Role::kOther;
      });
  const bool clean = report.warnings().empty() && report.growth().empty();
  return all_named && clean && losses.back() < losses.front() ? 0 : 1;
}
