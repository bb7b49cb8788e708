// Tells `opmem fit` what only the stand-in knows.
#pragma once

#include <nlohmann/json.hpp>

namespace opmem::virtual_gpu {

/// Sets a field of this process's fit::ProcessResult. Outside a trial it does nothing.
void send_result(const char* field, const nlohmann::json& value);

}  // namespace opmem::virtual_gpu
