#include <opmem/tag.h>

#include <algorithm>
#include <cstdio>

#include "record/fan_out.h"

namespace opmem {
namespace {

void warn_of_lost_label() noexcept {
  adapter::warn("lost_label", "there was no memory to keep a tag or module name");
}

}  // namespace

Tag::Tag(std::string_view name, const TagOptions& options) noexcept {
  static constinit std::atomic<std::uint64_t> last_id{0};  // A counter only.
  record::Thread* const thread = record::this_thread();
  if (thread == nullptr) return;
  record::Labels& labels = thread->labels;
  try {
    record::OpenTag tag;
    if (!options.replace && !labels.tags.empty()) tag = labels.tags.back();
    if (!tag.path.empty() && !name.empty()) tag.path += ':';
    tag.path += name;
    if (options.role) tag.role = options.role;
    tag.id = last_id.fetch_add(1, std::memory_order_relaxed) + 1;
    id_ = labels.tags.emplace_back(std::move(tag)).id;
    ++labels.version;
  } catch (const std::bad_alloc&) {
    warn_of_lost_label();
  }
}

Tag::~Tag() {
  record::Thread* const thread = record::this_thread();
  if (id_ == 0 || thread == nullptr) return;
  // Usually the last, but coroutines close their tags in any order.
  auto& tags = thread->labels.tags;
  const auto found =
      std::find_if(tags.rbegin(), tags.rend(), [&](const auto& tag) { return tag.id == id_; });
  if (found == tags.rend()) {
    adapter::warn("tag_closed_elsewhere",
                  "a tag was closed on another thread than its own, where it stays open");
    return;
  }
  tags.erase(std::next(found).base());
  ++thread->labels.version;
}

Tag detail::scratch_tag(std::string_view file, int line) noexcept {
  std::array<char, 256> name;
  std::string_view base = file;
  base.remove_prefix(file.rfind('/') + 1);
  std::snprintf(name.data(), name.size(), "scratch@%.*s:%d", static_cast<int>(base.size()),
                base.data(), line);
  return Tag(name.data(), {.role = Role::kTemporary});
}

void adapter::set_module(std::string_view path) noexcept {
  record::Thread* const thread = record::this_thread();
  if (thread == nullptr) return;
  try {
    thread->labels.module = path;
  } catch (const std::bad_alloc&) {
    thread->labels.module.clear();
    warn_of_lost_label();
  }
  thread->labels.era = record::module_era.load(std::memory_order_relaxed);
  ++thread->labels.version;
}

void adapter::forget_modules() noexcept {
  record::module_era.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace opmem
