// Catch2 matchers for a profile's bytes. Include Catch2, version 2 or 3, before this file.
//
//   REQUIRE_THAT(measure([&] { run(); }), Allocates(4096) && PeaksAtMost(8192).in("matmul"));
#pragma once

#include <opmem/detail/assertion.h>
#include <opmem/profiler.h>

#if __has_include(<catch2/matchers/catch_matchers.hpp>) && !defined(TWOBLUECUBES_SINGLE_INCLUDE_CATCH_HPP_INCLUDED)
#include <catch2/catch_tostring.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#define OPMEM_DETAIL_MATCHER_BASE Catch::Matchers::MatcherBase
#else
#define OPMEM_DETAIL_MATCHER_BASE Catch::MatcherBase
#endif

namespace opmem::testing {

/// Profiles one call of `function`, on all threads.
template <class Function>
Report measure(Function&& function) {
  Profiler profiler({.record_shapes = true});
  std::forward<Function>(function)();
  return profiler.stop();
}

/// Matches one figure of a Report, by default of the whole profile. With no device named, a limit
/// or a zero holds for each device, and another figure is that of the only device that was used.
/// It does not match a report that may have missed memory.
class BytesMatcher : public OPMEM_DETAIL_MATCHER_BASE<Report> {
 public:
  BytesMatcher(const char* name, std::int64_t Totals::*figure, std::int64_t expected, bool at_most)
      : name_(name), assertion_{figure, expected, at_most} {}

  /// Of this scope's row. It fails if the scope never ran.
  BytesMatcher in(std::string scope) const {
    BytesMatcher matcher = *this;
    matcher.assertion_.scope = std::move(scope);
    return matcher;
  }

  /// On this device alone. Unless it expects 0, it fails if only other devices were used.
  BytesMatcher on(c10_mem::Device device) const {
    BytesMatcher matcher = *this;
    matcher.assertion_.device = device;
    return matcher;
  }

  bool match(const Report& report) const override {
    verdict_ = detail::judge(report, assertion_);
    return verdict_.holds();
  }

  std::string describe() const override {
    const std::string scope = assertion_.scope ? " in '" + *assertion_.scope + "'" : "";
    std::string text = name_ + std::to_string(assertion_.expected) + " bytes";
    for (const detail::Verdict::Miss& miss : verdict_.misses) {
      text += " on " + miss.device.str() + scope + " (it is " + std::to_string(miss.bytes) + ")";
    }
    if (verdict_.misses.empty())
      text += (assertion_.device ? " on " + assertion_.device->str() : "") + scope;
    for (const detail::Doubt& doubt : verdict_.doubts)
      text += " (inconclusive: " + detail::doubt_text(doubt) + ")";
    return text;
  }

 private:
  const char* name_;
  detail::Assertion assertion_;
  mutable detail::Verdict verdict_;
};

// NOLINTBEGIN(readability-identifier-naming): named as Catch2 names its own matchers.
inline BytesMatcher Allocates(std::int64_t bytes) {
  return {"allocates ", &Totals::allocated, bytes, false};
}
inline BytesMatcher Frees(std::int64_t bytes) { return {"frees ", &Totals::freed, bytes, false}; }
inline BytesMatcher Nets(std::int64_t bytes) { return {"nets ", &Totals::net, bytes, false}; }
inline BytesMatcher PeaksAt(std::int64_t bytes) {
  return {"peaks at ", &Totals::peak, bytes, false};
}
inline BytesMatcher PeaksAtMost(std::int64_t bytes) {
  return {"peaks at most ", &Totals::peak, bytes, true};
}
// NOLINTEND(readability-identifier-naming)

}  // namespace opmem::testing

/// A failure shows the table. It has few columns, since Catch2 wraps its output at 80.
template <>
struct Catch::StringMaker<opmem::Report> {
  static std::string convert(const opmem::Report& report) {
    const char* const key =
        report.devices().size() > 1 ? "device_memory_allocated" : "cpu_memory_allocated";
    return report.key_averages().table({.sort_by = key, .row_limit = 20, .memory_only = true});
  }
};
