#include "import/stacks.h"

#include <opmem/detail/library_code.h>

#include <algorithm>
#include <array>

#include "import/trace_builder.h"

namespace opmem::imports {
namespace {

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool is_compiled_source(std::string_view file) {
  constexpr std::array<std::string_view, 10> kEndings = {".c",   ".cc", ".cpp", ".cu",  ".cuh",
                                                         ".cxx", ".h",  ".hpp", ".inc", ".S"};
  return std::any_of(kEndings.begin(), kEndings.end(),
                     [&](std::string_view ending) { return file.ends_with(ending); });
}

bool is_binary(std::string_view name) {
  constexpr auto kEndings =
      std::to_array<std::string_view>({".so", ".o", ".a", ".obj", ".dll", ".pyd", ".exe"});
  return contains(name, ".so.") || name.starts_with("python") ||
         std::any_of(kEndings.begin(), kEndings.end(),
                     [&](std::string_view ending) { return name.ends_with(ending); });
}

// With no debug information, a C++ frame may have its binary or object file as the file, and 0 or
// an offset as the line. A Python script need have no ending.
bool is_pythons(std::string_view file, std::string_view function, std::uint32_t line) {
  if (file.ends_with(".py") || file.starts_with('<')) return true;
  const std::string_view name = file.substr(file.find_last_of("/\\") + 1);
  return line != 0 && !name.empty() && name != "??" && name != "op" && !is_compiled_source(name) &&
         !is_binary(name) && function.find_first_of(":(?") == std::string_view::npos &&
         function != "_start";
}

// Every stack ends in these, so their lines say nothing.
bool starts_thread(std::string_view function) {
  return function.starts_with("__libc_") || function.starts_with("__clone") ||
         function.starts_with("__GI_") || function == "clone" || function == "clone3" ||
         function == "start_thread" || function == "_start" ||
         function == "execute_native_thread_routine";
}

// What lies between the two, if the text begins with one and goes on to the other.
std::string_view between(std::string_view text, std::string_view start, std::string_view end) {
  const std::size_t stop = text.starts_with(start) ? text.find(end) : std::string_view::npos;
  if (stop == std::string_view::npos || stop < start.size()) return {};
  return text.substr(start.size(), stop - start.size());
}

// "add_" of "add__Tensor". An overload in lower case reads like a part of the op's own name, so
// only the usual ones are known.
std::string_view without_overload(std::string_view op) {
  constexpr auto kOverloads = std::to_array<std::string_view>(
      {"_memory_format", "_dtype_layout", "_start_step", "_using_ints", "_correction", "_generator",
       "_device", "_dtype", "_other", "_start", "_int", "_self", "_dim", "_low", "_out", "_vec"});
  for (std::size_t i = 1; i + 1 < op.size(); ++i) {
    if (op[i] == '_' && op[i + 1] >= 'A' && op[i + 1] <= 'Z') op = op.substr(0, i);
  }
  for (const std::string_view overload : kOverloads) {
    if (op.ends_with(overload)) op.remove_suffix(overload.size());
  }
  return op;
}

}  // namespace

std::string with_forward_slashes(std::string_view file) {
  std::string path(file);
  const bool has_drive = file.size() > 2 && file[1] == ':';
  if (has_drive || !contains(file, "/")) std::replace(path.begin(), path.end(), '\\', '/');
  return path;
}

bool is_library_path(std::string_view file) {
  // torch.profiler cuts each path down to its package.
  static const std::vector<std::string> kCutPaths = {
      "accelerate/",        "apex/",         "contextlib.py", "deepspeed/",  "diffusers/",
      "flash_attn/",        "lightning/",    "megatron/",     "numpy/",      "peft/",
      "pytorch_lightning/", "timm/",         "torch/",        "torchaudio/", "torchmetrics/",
      "torchvision/",       "transformers/", "triton/",       "trl/",        "vllm/"};
  // Windows' standard library, PyTorch built from source, and C++ headers.
  constexpr auto kFolders =
      std::to_array<std::string_view>({"/Lib/", "/torch/", "/aten/", "/c10/", "/include/"});
  return detail::is_library_file(file, kCutPaths) ||
         std::any_of(kFolders.begin(), kFolders.end(),
                     [&](std::string_view folder) { return contains(file, folder); });
}

Stacks::Known Stacks::classify(const Frame& frame, Texts& texts) {
  const std::string_view file = texts[frame.file];
  const std::string_view function = texts[frame.function];
  if (is_pythons(file, function, frame.line)) {
    if (function == "_call_impl" && file.ends_with("module.py")) return {frame, Kind::kModule};
    if (function == "wrapper" && file.ends_with("optimizer.py")) return {frame, Kind::kOptimizer};
    return {frame, Kind::kPython};
  }
  if (const auto op = between(function, "at::_ops::", "::call("); !op.empty()) {
    return {frame, Kind::kOp, texts.intern("aten::" + std::string(without_overload(op)))};
  }
  if (file == "op") return {frame, Kind::kOp, frame.function};  // As our own export writes it.
  if (const auto node = between(function, "torch::autograd::", "::apply("); !node.empty()) {
    // The apply of a C++ Function<T> is its forward.
    const std::string name(node.starts_with("generated::") ? node.substr(node.find(':') + 2)
                                                           : node);
    if (!contains(name, "Function<")) {
      return {frame, Kind::kBackward, texts.intern(std::string(kBackwardPrefix) + name)};
    }
  }
  if (function.starts_with("torch::autograd::Engine::evaluate_function(")) {
    return {frame, Kind::kBackward, texts.intern("autograd::engine::evaluate_function")};
  }
  const bool has_line = frame.line != 0 && is_compiled_source(file) && !starts_thread(function);
  return {frame, has_line ? Kind::kPlaced : Kind::kUnplaced};
}

std::uint32_t Stacks::add_frame(const Frame& frame, Texts& texts) {
  const auto [entry, added] = frame_ids_.try_emplace(frame, frames_.size());
  if (added) frames_.push_back(classify(frame, texts));
  return entry->second;
}

std::uint32_t Stacks::add(const std::vector<std::uint32_t>& frames) {
  if (frames.empty()) return 0;
  kept_.assign(1, frames.front());  // Whatever it is, so that no stack is empty.
  for (const std::uint32_t id : std::span(frames).subspan(1)) {
    if (frames_[id].kind != Kind::kUnplaced) kept_.push_back(id);
  }
  return stacks_.intern_numbers(kept_);
}

Stack Stacks::at(std::uint32_t id) const {
  Stack stack;
  std::vector<Frame> compiled;
  for (const std::uint32_t each : stacks_.numbers<std::uint32_t>(id)) {
    const auto& [frame, kind, scope] = frames_[each];
    // The outermost op that the innermost Python frame called, and the innermost node.
    if (kind == Kind::kOp && stack.frames.empty() && stack.backward == 0) stack.op = scope;
    if (kind == Kind::kBackward && stack.backward == 0) stack.backward = scope;
    stack.in_module |= kind == Kind::kModule;
    stack.in_optimizer |= kind == Kind::kOptimizer;
    if (kind == Kind::kPlaced) compiled.push_back(frame);
    if (kind >= Kind::kPython) stack.frames.push_back(frame);
  }
  // Autograd's threads have no Python frames, and their C++ lines are never the user's.
  if (stack.frames.empty() && stack.backward == 0) stack.frames = std::move(compiled);
  stack.frames.resize(std::min(stack.frames.size(), kMaxFrames));
  return stack;
}

}  // namespace opmem::imports
