// Cards' names as people type them: "H100", "RTX 4090", "a100-80gb", "NVIDIA A100-SXM4-40GB".
#pragma once

#include <string>

#include "virtual_gpu/cards.h"

namespace opmem::fit {

/// Reads the CARD[:COUNT] of `option`. A name with a word that does not describe the card, such as
/// another size, is unknown: this throws std::invalid_argument, which names the nearest cards.
virtual_gpu::Machine machine_named(const std::string& text, const char* option);

}  // namespace opmem::fit
