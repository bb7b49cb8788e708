#include <c10_mem/detail/heap.h>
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

void record::join_tags(const std::vector<OpenTag>& tags, JoinedTag& joined) {
  joined.path.clear();
  joined.role.reset();
  auto tag = tags.end();
  while (tag != tags.begin() && !(--tag)->options.replace) continue;
  for (; tag != tags.end(); ++tag) {
    if (tag->options.role) joined.role = tag->options.role;
    if (joined.path.size() > trace::Definition::kMaxText) continue;  // The rest is clipped.
    if (!joined.path.empty() && !tag->name.empty()) joined.path += ':';
    joined.path += tag->name;
  }
}

// Usually the last, but tags may overlap.
bool record::close_tag(Labels& labels, std::uint64_t id) noexcept {
  auto& tags = labels.tags;
  const auto found =
      std::find_if(tags.rbegin(), tags.rend(), [&](const auto& tag) { return tag.id == id; });
  if (found == tags.rend()) return false;
  tags.erase(std::next(found).base());
  ++labels.version;
  return true;
}

// NOLINTNEXTLINE(bugprone-exception-escape): making an empty map does not throw.
Tag::Tag(std::string_view name, const TagOptions& options) noexcept {
  record::Thread* const thread = record::this_thread();
  if (thread == nullptr) return;
  const c10_mem::detail::HeapPause pause;  // To record a heap block may change the tags.
  record::Labels& labels = thread->labels;
  try {
    // It goes inside the tags of the tasks that are running now.
    if (record::span_changes.load(std::memory_order_relaxed) != 0) record::refresh_tasks(labels);
    labels.tags.push_back({record::unused_id(), std::string(name), options});
    id_ = labels.tags.back().id;
    ++labels.version;
  } catch (const std::bad_alloc&) {
    warn_of_lost_label();
  }
}

Tag::~Tag() {
  record::Thread* const thread = record::this_thread();
  if (id_ == 0 || thread == nullptr) return;
  const c10_mem::detail::HeapPause pause;
  if (record::close_tag(thread->labels, id_)) return;
  adapter::warn("tag_closed_elsewhere",
                "a tag was closed on a different thread, and stays open on the one that opened it");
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
