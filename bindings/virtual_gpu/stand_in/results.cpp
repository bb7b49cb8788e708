#include "results.h"

#include <fcntl.h>
#include <opmem/detail/sandbox_messages.h>
#include <unistd.h>

#include "machine.h"

namespace opmem::virtual_gpu {

void send_result(const char* field, const nlohmann::json& value) {
  const std::string path = text_setting("results");
  if (path.empty()) return;
  const nlohmann::json message = {{"pid", getpid()}, {field, value}};
  const std::string line = message.dump() + '\n';
  detail::sandbox_messages::keep(path);
  // Also for reading, so that there is no SIGPIPE if opmem has gone.
  const int pipe = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (pipe < 0) return;
  [[maybe_unused]] const ssize_t written = write(pipe, line.data(), line.size());
  close(pipe);
}

}  // namespace opmem::virtual_gpu
