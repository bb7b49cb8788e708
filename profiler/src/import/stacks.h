// What a snapshot's frames say of an allocation.
#pragma once

#include "import/parse/texts.h"

namespace opmem::imports {

struct Frame {
  TextId file = 0;
  TextId function = 0;
  std::uint32_t line = 0;

  bool operator==(const Frame&) const = default;
};

/// A Windows path as Windows also takes it, so that all paths have one separator.
std::string with_forward_slashes(std::string_view file);

/// The rule of library_code.h, with the library folders that PyTorch's files are known to name.
bool is_library_path(std::string_view file);

struct Stack {
  std::vector<Frame> frames;  // Innermost first. Python's, or if there are none, C++'s.
  TextId op = 0;              // "aten::mul".
  TextId backward = 0;        // "autograd::engine::evaluate_function: MulBackward0".
  bool in_module = false;
  bool in_optimizer = false;
};

/// Distinct stacks. Id 0 is that of no frames at all.
class Stacks {
 public:
  static constexpr std::size_t kMaxFrames = 256;

  std::uint32_t add_frame(const Frame& frame, Texts& texts);
  /// `frames` are ids from add_frame, innermost first.
  std::uint32_t add(const std::vector<std::uint32_t>& frames);
  Stack at(std::uint32_t id) const;

 private:
  enum class Kind : std::uint8_t {
    kUnplaced,  // C++ with no line. The rest are kept.
    kPlaced,
    kOp,
    kBackward,
    kPython,
    kModule,
    kOptimizer
  };
  struct Known {
    Frame frame;
    Kind kind;
    TextId scope = 0;  // Of kOp and kBackward.
  };

  static Known classify(const Frame& frame, Texts& texts);

  std::vector<Known> frames_;
  tsl::robin_map<Frame, std::uint32_t, trace::Hash> frame_ids_;
  Texts stacks_;  // Lists of frames' ids.
  std::vector<std::uint32_t> kept_;
};

}  // namespace opmem::imports
