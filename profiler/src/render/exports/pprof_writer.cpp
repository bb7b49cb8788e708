#include "render/exports/pprof_writer.h"

namespace opmem::exports {
namespace {

using protozero::pbf_writer;

// Field numbers.
enum Profile {
  kSampleType = 1,
  kSample = 2,
  kLocation = 4,
  kFunction = 5,
  kString = 6,
  kDuration = 10,
  kComment = 13,
  kDefaultType = 14
};
enum ValueType { kTypeName = 1, kTypeUnit = 2 };
enum Sample { kSampleLocations = 1, kSampleValues = 2, kSampleLabel = 3 };
enum Label { kLabelKey = 1, kLabelText = 2 };
enum Location { kLocationId = 1, kLocationLine = 4 };
enum SourceLine { kLineFunction = 1, kLineNumber = 2 };
enum Function { kFunctionId = 1, kFunctionName = 2, kFunctionFile = 4 };

}  // namespace

// `fill` may ask for strings, which are then written ahead of its own fields.
template <class Fill>
void PprofWriter::emit(Fill fill) {
  std::string bytes;
  pbf_writer profile(bytes);
  fill(profile);
  output_.write(bytes);
}

PprofWriter::PprofWriter(Output& output, std::span<const SampleType> types) : output_(output) {
  string("");
  for (const SampleType& type : types) {
    emit([&](pbf_writer& profile) {
      pbf_writer value_type(profile, kSampleType);
      value_type.add_int64(kTypeName, string(type.name));
      value_type.add_int64(kTypeUnit, string(type.unit));
    });
  }
  emit([&](pbf_writer& profile) { profile.add_int64(kDefaultType, string(types.front().name)); });
}

std::int64_t PprofWriter::string(std::string_view text) {
  if (const auto found = strings_.find(text); found != strings_.end()) return found->second;
  emit([&](pbf_writer& profile) { profile.add_string(kString, std::string(text)); });
  const auto index = static_cast<std::int64_t>(strings_.size());
  strings_.emplace(text, index);
  return index;
}

std::uint64_t PprofWriter::location(const Frame& frame) {
  const auto location = locations_.try_emplace(frame, locations_.size() + 1);
  if (!location.second) return location.first->second;

  const std::pair names{string(frame.function), string(frame.file)};
  const auto function = functions_.try_emplace(names, functions_.size() + 1);
  emit([&](pbf_writer& profile) {
    if (function.second) {
      // No system name: with one, pprof strips what is in () and <> from the name.
      pbf_writer message(profile, kFunction);
      message.add_uint64(kFunctionId, function.first->second);
      message.add_int64(kFunctionName, names.first);
      message.add_int64(kFunctionFile, names.second);
    }
    pbf_writer message(profile, kLocation);
    message.add_uint64(kLocationId, location.first->second);
    pbf_writer line(message, kLocationLine);
    line.add_uint64(kLineFunction, function.first->second);
    line.add_int64(kLineNumber, frame.line);
  });
  return location.first->second;
}

void PprofWriter::sample(std::span<const Frame> stack, std::span<const std::int64_t> values,
                         const Labels& labels) {
  std::vector<std::uint64_t> ids;
  ids.reserve(stack.size());
  for (const Frame& frame : stack) ids.push_back(location(frame));
  emit([&](pbf_writer& profile) {
    pbf_writer sample(profile, kSample);
    sample.add_packed_uint64(kSampleLocations, ids.begin(), ids.end());
    sample.add_packed_int64(kSampleValues, values.begin(), values.end());
    for (const auto& [key, text] : labels) {
      pbf_writer label(sample, kSampleLabel);
      label.add_int64(kLabelKey, string(key));
      label.add_int64(kLabelText, string(text));
    }
  });
}

void PprofWriter::comment(std::string_view text) {
  emit([&](pbf_writer& profile) { profile.add_int64(kComment, string(text)); });
}

void PprofWriter::duration(std::int64_t nanoseconds) {
  emit([&](pbf_writer& profile) { profile.add_int64(kDuration, nanoseconds); });
}

}  // namespace opmem::exports
