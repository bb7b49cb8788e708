#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "commands.h"
#include "summary.h"
#include "system.h"

namespace opmem::cli {
namespace {

constexpr const char* kSizes =
    "A SIZE is written as 2GiB, '2 gb', 1.5G or 1048576. Every unit has base 1024: 1 GB is 1 GiB.";

int print_report(const std::vector<std::string>& paths, bool as_json) {
  const Loaded loaded = load_traces(paths);
  if (as_json) {
    for (const Trace& trace : loaded.traces) {
      fmt::print("{}{}", &trace == &loaded.traces.front() ? "[" : ",\n", trace.report.json());
    }
    fmt::print("]\n");
  } else {
    fmt::print("{}", summary(loaded.traces, Detail::kFull));
  }
  return loaded.complete ? 0 : kFailure;
}

struct ExportArguments {
  std::string path;
  std::string output;
  std::string format;
  std::optional<std::string> device;
};

int export_traces(const ExportArguments& arguments) {
  ExportOptions options{arguments.format};
  if (arguments.device) options.device = c10_mem::Device::parse(*arguments.device);
  const Loaded loaded = load_traces({arguments.path});
  std::vector<Report> reports;
  for (const Trace& trace : loaded.traces) {
    std::error_code ignored;
    if (std::filesystem::equivalent(trace.path, arguments.output, ignored)) {
      throw std::invalid_argument("the output is the trace itself: choose another file");
    }
    reports.push_back(trace.report);
  }
  export_to(reports, arguments.output, options);
  if (reports.size() > 1) {
    fmt::print(stderr,
               "opmem: of {} processes, html holds all, and other formats the heaviest: {}\n",
               reports.size(), loaded.traces.front().label());
  }
  return loaded.complete ? 0 : kFailure;
}

// Each subcommand leaves what it would do in `action`.
using Action = std::function<int()>;

template <class Arguments, class Command>
std::pair<CLI::App*, Arguments*> add_command(CLI::App& app, const char* name,
                                             const char* description, Action& action,
                                             Command command) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App* const subcommand = app.add_subcommand(name, description);
  subcommand->callback([=, &action] { action = [=] { return command(*arguments); }; });
  return {subcommand, arguments.get()};
}

// An option whose absence differs from an empty value, such as an unset shell variable.
CLI::Option* add_optional(CLI::App& app, const char* name, std::optional<std::string>& value,
                          const char* description) {
  return app.add_option_function<std::string>(
      name, [&value](const std::string& given) { value = given; }, description);
}

void add_run(CLI::App& app, Action& action, const std::vector<std::string>& program) {
  const auto [command, arguments] = add_command<RunArguments>(
      app, "run", "Profile an unchanged program and its child processes", action,
      [program](const RunArguments& given) -> int { run(given, program); });
  command
      ->add_option("-o,--output", arguments->folder,
                   "Where the traces go (default: opmem-DATE-TIME)")
      ->type_name("DIR");
  for (const auto& [flag, description] :
       {std::pair{"--shapes", "Keep each op's input shapes"},
        {"--stack", "Keep stacks, which give blocks their line"},
        {"--modules", "Keep nn.Module paths and roles"},
        {"--tensors", "Keep each block's dtype, shape and last use"},
        {"--no-ops", "Skip framework operators: the cheapest mode"}}) {
    command->add_flag_callback(
        flag, [flags = &arguments->flags, name = flag] { flags->emplace_back(name); }, description);
  }
  CLI::Option* const heap = command->add_flag(
      "--heap", arguments->heap, "Count malloc's blocks too, in any dynamically linked program");
  add_optional(*command, "--heap-threshold", arguments->heap_threshold,
               "Leave out smaller heap blocks (default: 4KiB)")
      ->type_name("SIZE")
      ->needs(heap);
  add_optional(*command, "--max-trace", arguments->max_trace,
               "The most that each trace may take (default: 1GiB)")
      ->type_name("SIZE");
  command->footer(
      std::string("The program follows two dashes: opmem run --stack -- python train.py\n") +
      kSizes);
  command->allow_extras();  // So that a program without the dashes gets our own message.
  command->parse_complete_callback([subcommand = command, program] {
    if (subcommand->remaining_size() == 0 && !program.empty()) return;
    const std::vector<std::string> extras = subcommand->remaining();
    throw CLI::ValidationError(
        !extras.empty() && extras.front().starts_with('-')
            ? "run has no option " + extras.front()
            : "run takes its program after two dashes, as in: opmem run -- python train.py");
  });
}

void add_report(CLI::App& app, Action& action) {
  using Arguments = std::pair<std::vector<std::string>, bool>;
  const auto [command, arguments] = add_command<Arguments>(
      app, "report", "Show who holds the peak, what is live and what grows", action,
      [](const Arguments& given) { return print_report(given.first, given.second); });
  command->add_option("PATH", arguments->first, "Traces, or folders of them")->required();
  command->add_flag("--json", arguments->second, "Print a list of JSON exports, heaviest first");
}

void add_export(CLI::App& app, Action& action) {
  const auto [command, arguments] = add_command<ExportArguments>(
      app, "export", "Write a trace in another format", action, export_traces);
  command->add_option("PATH", arguments->path, "A trace, or a folder of them")->required();
  command->add_option("-o,--output", arguments->output, "The file to write")
      ->type_name("FILE")
      ->required();
  command
      ->add_option("--format", arguments->format,
                   "chrome, csv, html, json, pprof or snapshot (default: by the file's ending)")
      ->type_name("NAME");
  add_optional(*command, "--device", arguments->device,
               "For csv, pprof and snapshot: cpu or cuda:N");
}

void add_diff(CLI::App& app, Action& action) {
  using Arguments = std::pair<std::string, std::string>;
  const auto [command, arguments] = add_command<Arguments>(
      app, "diff", "Show what changed in the peak, by op, module and line", action,
      [](const Arguments& given) { return diff(given.first, given.second); });
  command->add_option("OLD", arguments->first, "A trace, or a folder of them")->required();
  command->add_option("NEW", arguments->second, "Likewise")->required();
}

void add_check(CLI::App& app, Action& action) {
  const auto [command, arguments] = add_command<CheckArguments>(
      app, "check", "Exit 1 if any process is over a limit, 2 if that cannot be told", action,
      check);
  command->add_option("PATH", arguments->path, "A trace, or a folder of them")->required();
  add_optional(*command, "--max-peak", arguments->max_peak, "The most for any device's peak")
      ->type_name("SIZE");
  add_optional(*command, "--max-rss", arguments->max_rss, "The most for the resident set")
      ->type_name("SIZE");
  CLI::Option* const baseline = add_optional(*command, "--baseline", arguments->baseline,
                                             "An earlier run, whose peaks are the limits")
                                    ->type_name("PATH");
  command
      ->add_option("--tolerance", arguments->tolerance,
                   "How far above the baseline is fine (default: 0)")
      ->type_name("SIZE")
      ->needs(baseline);
  command->footer(kSizes);
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("A memory profiler for tensor programs.", "opmem");
  app.set_version_flag("--version", "opmem " OPMEM_VERSION);
  Action action;
  app.add_flag_callback(
      "--cmake-dir",
      [&] {
        action = [] {
          const auto folder = program_folder() / OPMEM_BIN_TO_LIB / "cmake/opmem";
          fmt::print("{}\n", folder.lexically_normal().native());
          return 0;
        };
      },
      "Print the folder of the CMake package, for -Dopmem_DIR");
  // The program's own arguments never pass through the parser, which would split "[a,b]".
  char** const end = argv + argc;
  char** const dashes = argc > 1 && std::string_view(argv[1]) == "run"
                            ? std::find(argv, end, std::string_view("--"))
                            : end;
  add_run(app, action, {std::min(dashes + 1, end), end});
  for (const auto add : {add_report, add_export, add_diff, add_check}) add(app, action);
  app.require_subcommand(0, 1);
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kFailure;
  }
  if (!action) {
    fmt::print(stderr, "{}", app.help());
    return kFailure;
  }
  const int status = action();
  if (std::fflush(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot print");
  return status;
}

}  // namespace
}  // namespace opmem::cli

int main(int argc, char** argv) {
  try {
    return opmem::cli::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "opmem: %s\n", error.what());
    return opmem::cli::kFailure;
  }
}
