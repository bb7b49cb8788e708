#include "record/recording.h"

#include "record/log.h"

namespace opmem::record {

Recording::Recording(ProfilerOptions options, Sink& sink)
    : options(std::move(options)), sink(sink) {}

Recording::~Recording() = default;

Log& Recording::log(std::uint32_t stream) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Log>& log = logs_[stream];
  if (!log) log = std::make_unique<Log>(*this, stream);
  return *log;
}

}  // namespace opmem::record
