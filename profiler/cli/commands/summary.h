// What `report` and `run` print.
#pragma once

#include "cli/traces/traces.h"
#include "render/text/summary.h"

namespace opmem::cli {

struct Question {
  std::string lead = {};                   // What the first line begins with.
  std::optional<std::string> device = {};  // It and the terminal's width complete `screen`.
  report::Screen screen = {};
  bool with_ops = false;
};

/// The processes side by side, if there are several, and then the heaviest's screen.
std::string summary(const std::vector<Trace>& traces, const Question& question = {});

/// What a process that did not stop held, and what was growing.
std::string post_mortem(const Trace& trace);

}  // namespace opmem::cli
