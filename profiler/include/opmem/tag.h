// Tags: names for memory that do not depend on which op allocated it.
#pragma once

#include <c10_mem/data_ptr.h>
#include <opmem/api.h>
#include <opmem/role.h>

#include <optional>
#include <string_view>

namespace opmem {

struct TagOptions {
  std::optional<Role> role = {};  ///< By default, the enclosing tag's.
  bool replace = false;           ///< Drop the enclosing tags, where the default appends to them.
};

/// While it lives, the blocks that this thread allocates carry its name: "encoder:layer0".
/// The name is joined from the tags that are open at the allocation, which need not nest.
/// It may be opened before the profile starts, and is destroyed on the thread that made it.
class OPMEM_API Tag {
 public:
  explicit Tag(std::string_view name, const TagOptions& options = {}) noexcept;
  Tag(const Tag&) = delete;
  Tag& operator=(const Tag&) = delete;
  ~Tag();

 private:
  std::uint64_t id_ = 0;
};

struct BlockName {
  std::string_view name = {};     ///< Follows the block's tags: "encoder:layer0:weight".
  std::optional<Role> role = {};  ///< By default, it stays as it is.
};

/// Names a live block, for its whole life: a peak that is already past shows the name too.
/// A block that the profile has not seen is left alone.
OPMEM_API void name_block(const void* address, c10_mem::Device device,
                          const BlockName& name) noexcept;
inline void name_block(const c10_mem::DataPtr& block, const BlockName& name) noexcept {
  name_block(block.get(), block.device(), name);
}

namespace detail {
OPMEM_API Tag scratch_tag(std::string_view file, int line) noexcept;
}

}  // namespace opmem

/// Tags what the rest of the block allocates as temporary, under its place: "scratch@conv.cpp:42".
#define OPMEM_TAG_SCRATCH()                                       \
  const ::opmem::Tag OPMEM_DETAIL_JOIN(opmem_tag_, __COUNTER__) = \
      ::opmem::detail::scratch_tag(__FILE__, __LINE__)
