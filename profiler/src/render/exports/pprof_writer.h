#pragma once

#include <map>
#include <protozero/pbf_writer.hpp>
#include <span>
#include <vector>

#include "render/exports/output.h"

namespace opmem::exports {

/// Writes pprof's profile.proto as it goes: fields may come in any order, and repeated ones append.
class PprofWriter {
 public:
  struct SampleType {
    std::string_view name;
    std::string_view unit;
  };
  struct Frame {
    std::string function;
    std::string file;
    std::int64_t line = 0;

    auto operator<=>(const Frame&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  using Labels = std::vector<std::pair<std::string_view, std::string>>;

  /// The first type is the default.
  PprofWriter(Output& output, std::span<const SampleType> types);

  /// `stack` is innermost first, and there is one value for each type.
  void sample(std::span<const Frame> stack, std::span<const std::int64_t> values,
              const Labels& labels);
  void comment(std::string_view text);
  void duration(std::int64_t nanoseconds);

 private:
  std::int64_t string(std::string_view text);
  std::uint64_t location(const Frame& frame);
  template <class Fill>
  void emit(Fill fill);

  Output& output_;
  std::map<std::string, std::int64_t, std::less<>> strings_;
  std::map<std::pair<std::int64_t, std::int64_t>, std::uint64_t> functions_;
  std::map<Frame, std::uint64_t> locations_;
};

}  // namespace opmem::exports
