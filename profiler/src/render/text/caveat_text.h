#pragma once

#include "findings/advice/change.h"

namespace opmem::report {

/// A printable sentence that says why the results may change.
std::string caveat_text(const advice::Caveat& caveat);

}  // namespace opmem::report
