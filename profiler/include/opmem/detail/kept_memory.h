// What a test leaves allocated, such as a cache that it fills for later tests. Private.
#pragma once

#include <opmem/report.h>

#include <set>

namespace opmem::detail {

/// Blocks of one size that one function made, and that are live at the profile's end.
struct KeptBlocks {
  /// "file.py:function". Empty for a workspace, which is made under whichever op first needs it.
  std::string function;
  std::int64_t size = 0;
  std::int64_t count = 0;
  /// The peak of the temporaries needed to make these blocks: during the function's call, and on
  /// the test's line until the blocks existed.
  std::int64_t scratch = 0;
};

/// Its figures leave out blocks that are older than the profile. It reads the trace again.
class OPMEM_API KeptMemory {
 public:
  /// The test's lines are the outermost frames in `test_file`.
  KeptMemory(const Report& report, c10_mem::Device device, const std::string& test_file);

  /// False if the trace no longer holds the whole profile. Nothing below is known then.
  bool is_whole() const { return is_whole_; }
  const std::vector<KeptBlocks>& groups() const { return groups_; }
  /// Whether the function made a block of this size, kept or not. True if that is unknown.
  bool has_made(const std::string& function, std::int64_t size) const {
    return !is_whole_ || made_.contains({function, size});
  }
  /// What the peak would be if these groups had already existed. With `scratch`, it also leaves out
  /// their temporaries, and those of imports and compilations.
  std::int64_t peak_without(const std::set<std::size_t>& groups, bool scratch) const;

 private:
  /// What the blocks of one stack have in common.
  struct Place {
    std::uint32_t test_line = 0;
    bool is_first_use = false;          // Inside an import or a compilation.
    std::set<std::size_t> groups = {};  // The groups whose function is on this stack.
  };
  struct Change {
    std::int64_t bytes = 0;    // Negative for a free.
    std::uint64_t ticket = 0;  // Of the block's allocation.
    std::size_t place = 0;
    std::optional<std::size_t> group = {};
  };

  /// The peaks of the groups' temporaries, and of all else but the groups.
  std::pair<std::int64_t, std::int64_t> split(const std::set<std::size_t>& groups,
                                              bool scratch) const;

  bool is_whole_ = false;
  std::vector<KeptBlocks> groups_;
  std::set<std::pair<std::string, std::int64_t>> made_;
  std::vector<Place> places_;
  std::vector<Change> changes_;
};

}  // namespace opmem::detail
