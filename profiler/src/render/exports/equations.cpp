// A traced program's equations, for pprof.
#include <opmem/detail/compiled.h>

#include "render/exports/pprof_writer.h"
#include "strings/strings.h"

namespace opmem {

void adapter::export_equations(std::span<const Equation> equations,
                               const std::filesystem::path& path) {
  using exports::PprofWriter;
  constexpr std::array<PprofWriter::SampleType, 2> kEquationTypes = {
      {{"equations", "count"}, {"output_bytes", "bytes"}}};
  exports::Output output(path, true);
  PprofWriter writer(output, kEquationTypes);
  for (const Equation& equation : equations) {
    std::vector<PprofWriter::Frame> stack;
    stack.reserve(equation.stack.size());
    for (const FrameInfo& frame : equation.stack) {
      stack.push_back(
          {report::printable(frame.function), report::printable(frame.file), frame.line});
    }
    if (stack.empty()) stack.push_back({"[unknown]", "", 0});
    writer.sample(stack, std::array<std::int64_t, 2>{1, equation.output_bytes},
                  {{"primitive", report::printable(equation.primitive)}});
  }
  output.commit();
}

}  // namespace opmem
