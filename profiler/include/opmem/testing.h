// Catch2 matchers for a profile's bytes. Include Catch2, version 2 or 3, before this file.
//
//   REQUIRE_THAT(measure([&] { run(); }), Allocates(4096) && PeaksAtMost(8192).in("matmul"));
#pragma once

#include <opmem/detail/doubts.h>
#include <opmem/profiler.h>

#if __has_include(<catch2/matchers/catch_matchers.hpp>) && !defined(TWOBLUECUBES_SINGLE_INCLUDE_CATCH_HPP_INCLUDED)
#include <catch2/catch_message.hpp>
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

/// Matches one figure of a Report: by default, of the whole profile on the CPU. It does not
/// match a report that may have missed memory.
class BytesMatcher : public OPMEM_DETAIL_MATCHER_BASE<Report> {
 public:
  BytesMatcher(const char* name, std::int64_t Totals::*figure, std::int64_t expected, bool at_most)
      : name_(name), figure_(figure), expected_(expected), at_most_(at_most) {}

  /// Of this scope's row. It fails if the scope never ran.
  BytesMatcher in(std::string scope) const {
    BytesMatcher matcher = *this;
    matcher.scope_ = std::move(scope);
    return matcher;
  }

  /// On this device. A row sums all CUDA devices.
  BytesMatcher on(c10_mem::Device device) const {
    BytesMatcher matcher = *this;
    matcher.device_ = device;
    return matcher;
  }

  bool match(const Report& report) const override {
    const std::optional<Totals> totals = totals_of(report);
    finding_ = totals ? " (it is " + std::to_string(*totals.*figure_) + ")" : " (it never ran)";
    const std::vector<std::string> doubts = detail::doubts(
        report, {.device = device(), .is_limit = at_most_, .of_scope = scope_.has_value()});
    for (const std::string& cause : doubts) finding_ += " (cannot be told: " + cause + ")";
#ifdef WARN
    const std::string overlooked = detail::overlooked_device(report, device_);
    if (!overlooked.empty()) WARN(name_ << expected_ << ": " << overlooked << ": choose with on()");
#endif
    return totals && doubts.empty() &&
           (at_most_ ? *totals.*figure_ <= expected_ : *totals.*figure_ == expected_);
  }

  std::string describe() const override {
    return name_ + std::to_string(expected_) + " bytes on " + device().str() +
           (scope_ ? " in '" + *scope_ + "'" : "") + finding_;
  }

 private:
  c10_mem::Device device() const { return device_.value_or(c10_mem::kCPU); }

  std::optional<Totals> totals_of(const Report& report) const {
    if (!scope_) return report.totals(device());
    const Rows rows = report.key_averages();
    const Row* const row = rows.find(*scope_);
    if (row == nullptr) return std::nullopt;
    return device().is_cpu() ? Totals{row->cpu_memory_allocated, row->cpu_memory_freed,
                                      row->cpu_memory_usage, row->cpu_memory_peak}
                             : Totals{row->device_memory_allocated, row->device_memory_freed,
                                      row->device_memory_usage, row->device_memory_peak};
  }

  const char* name_;
  std::int64_t Totals::*figure_;
  std::int64_t expected_;
  bool at_most_;
  std::optional<std::string> scope_;
  std::optional<c10_mem::Device> device_;
  mutable std::string finding_;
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
