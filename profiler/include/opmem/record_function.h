// Scopes: the named spans of a program that memory is charged to.
#pragma once

#include <opmem/api.h>
#include <opmem/input_shapes.h>
#include <opmem/options.h>

#include <array>
#include <atomic>
#include <string_view>

namespace opmem {

/// The numbers are stored in traces.
enum class ScopeKind : std::uint8_t {
  kUser = 0,
  kOperator = 1,   ///< A framework's op: the outermost one names its blocks. Needs `ops`.
  kBackward = 2,   ///< An operator of the backward pass.
  kOptimizer = 3,  ///< A user scope around an optimizer's step.
};

struct Scope {
  std::string_view name;  ///< Copied, so it need not outlive the call.
  ScopeKind kind = ScopeKind::kUser;
  const char* file = nullptr;  ///< Where the scope is in the source, for `with_stack`.
  int line = 0;
  const char* function = "";
};

namespace detail {

/// One bit for each running profile, and for each that wants shapes. The inline readers are
/// relaxed: they only gate the slow path, which reads again.
OPMEM_API extern std::atomic<std::uint32_t> running_profiles;
OPMEM_API extern std::atomic<std::uint32_t> shape_profiles;

/// The profiles that an open scope began in, and its number in each.
struct ScopeToken {
  std::uint32_t profiles = 0;
  std::uint32_t stream = 0;
  std::uint64_t newest_profile = 0;
  std::array<std::uint32_t, kMaxProfiles> serials;
};

}  // namespace detail

/// Whether any profile is running.
inline bool is_recording() noexcept {
  return __builtin_expect(detail::running_profiles.load(std::memory_order_relaxed), 0) != 0;
}

/// Whether any running profile wants input shapes.
inline bool records_shapes() noexcept {
  return detail::shape_profiles.load(std::memory_order_relaxed) != 0;
}

/// One call of a scope. It counts in the profiles that were running when it began, and may end on
/// any thread.
class OPMEM_API RecordFunction {
 public:
  /// Not yet begun. Not defaulted: `RecordFunction{}` would then zero the token.
  RecordFunction() {}  // NOLINT(modernize-use-equals-default)
  explicit RecordFunction(std::string_view name, const InputShapes& shapes = {}) {
    begin({name}, shapes);
  }
  RecordFunction(const RecordFunction&) = delete;
  RecordFunction& operator=(const RecordFunction&) = delete;
  ~RecordFunction() {
    if (token_.profiles != 0) end();
  }

  /// Begins a call, after ending any that is open.
  void begin(const Scope& scope, const InputShapes& shapes = {}) noexcept;

  /// Ends the call early. Ending it twice is a warning in the profile.
  void end() noexcept;

 private:
  detail::ScopeToken token_;
  bool ended_ = false;
};

/// Marks the end of one step of a loop, for `growth`.
OPMEM_API void step() noexcept;

}  // namespace opmem

/// Records the rest of the block as a user scope: `OPMEM_RECORD_FUNCTION("matmul", {{m, k}, {k,
/// n}})`. The shapes are optional. Neither argument is evaluated unless a running profile wants it,
/// and with OPMEM_DISABLE defined the macro leaves no code.
#define OPMEM_RECORD_FUNCTION(...) \
  OPMEM_DETAIL_RECORD(OPMEM_DETAIL_JOIN(opmem_scope_, __COUNTER__), kUser, __VA_ARGS__)

/// The same for a framework's operator: see ScopeKind::kOperator.
#define OPMEM_RECORD_OPERATOR(...) \
  OPMEM_DETAIL_RECORD(OPMEM_DETAIL_JOIN(opmem_scope_, __COUNTER__), kOperator, __VA_ARGS__)

#ifdef OPMEM_DISABLE
#define OPMEM_DETAIL_RECORD(...) static_cast<void>(0)
#else
#define OPMEM_DETAIL_RECORD(variable, kind, name, ...)                                            \
  ::opmem::RecordFunction variable;                                                               \
  if (::opmem::is_recording()) {                                                                  \
    (variable).begin({(name), ::opmem::ScopeKind::kind, __FILE__, __LINE__, __func__} __VA_OPT__( \
        ,                                                                                         \
        ::opmem::records_shapes() ? ::opmem::InputShapes(__VA_ARGS__) : ::opmem::InputShapes())); \
  }                                                                                               \
  static_cast<void>(0)
#endif
