#pragma once

#include <nlohmann/json.hpp>

namespace opmem::exports {

using Json = nlohmann::ordered_json;

inline std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace opmem::exports
