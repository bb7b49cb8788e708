// Carries a scope to the workers of a thread pool.
#pragma once

#include <opmem/record_function.h>
#include <opmem/tag.h>

#include <memory>
#include <optional>

namespace opmem {

/// The scope and the tags that were open where a task was made. Cheap to copy.
class OPMEM_API ScopeContext {
 public:
  /// An empty context, which a guard ignores.
  ScopeContext() = default;

  /// The calling thread's context; empty if no profile is running.
  static ScopeContext current() noexcept;

 private:
  friend class ScopeContextGuard;
  struct Captured;

  std::shared_ptr<const Captured> captured_;
};

/// While it lives, this thread's bytes count in the context's scope, even if that has ended. It
/// adds no call.
class OPMEM_API ScopeContextGuard {
 public:
  explicit ScopeContextGuard(ScopeContext context) noexcept;
  ScopeContextGuard(const ScopeContextGuard&) = delete;
  ScopeContextGuard& operator=(const ScopeContextGuard&) = delete;
  ~ScopeContextGuard();

 private:
  ScopeContext context_;
  detail::ScopeToken token_;
  std::optional<Tag> tag_;
};

}  // namespace opmem
