#include "process_result.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

namespace opmem::fit {

// NOLINTBEGIN: the macros' arrays.
NLOHMANN_JSON_SERIALIZE_ENUM(Stop, {{Stop::kNone, nullptr},
                                    {Stop::kEnoughSteps, "steps"},
                                    {Stop::kOutOfMemory, "memory"},
                                    {Stop::kRefused, "refusal"}})
// NOLINTEND

namespace {

template <class Value>
void take(const nlohmann::json& given, Value& field) {
  given.get_to(field);
}

template <class Item>
void take(const nlohmann::json& given, std::vector<Item>& field) {
  for (const nlohmann::json& item : given) field.push_back(item.get<Item>());
}

void update(ProcessResult& result, const nlohmann::json& message) {
  const auto field = [&](const char* name, auto& value) {
    if (message.contains(name)) take(message[name], value);
  };
  field("stop", result.stop);
  field("stopped_at", result.stopped_at);
  field("steps", result.steps);
  field("optimizers", result.optimizers);
  field("idle_optimizer", result.idle_optimizer);
  field("ranks", result.ranks);
  field("not_modelled", result.not_modelled);
}

}  // namespace

ResultPipe::ResultPipe(const std::filesystem::path& path) {
  sandbox::checked(mkfifo(path.c_str(), S_IRUSR | S_IWUSR));
  // Also for writing, so that it never reads as ended between two writers.
  pipe_ = sandbox::Descriptor(open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
}

void ResultPipe::read() {
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = ::read(pipe_.get(), buffer.data(), buffer.size())) > 0;) {
    for (const char byte : std::string_view(buffer.data(), size)) {
      unfinished_line_ += byte;
      if (byte != '\n') continue;
      const auto message = nlohmann::json::parse(unfinished_line_, nullptr, false);
      if (message.is_object()) update(results_[message["pid"]], message);
      unfinished_line_.clear();
    }
  }
}

}  // namespace opmem::fit
