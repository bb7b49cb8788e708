#include <fmt/core.h>
#include <opmem/detail/size.h>
#include <opmem/detail/switches.h>

#include <CLI/CLI.hpp>
#include <fstream>
#include <iostream>

#include "cli/commands/commands.h"
#include "cli/commands/fit/fit.h"
#include "cli/commands/follow.h"
#include "cli/commands/summary.h"
#include "cli/commands/tune/tune.h"
#include "cli/commands/virtual_gpu.h"
#include "cli/process/system.h"
#include "fit/launch.h"

namespace opmem::cli {
namespace {

constexpr const char* kSizes =
    "A SIZE is written as 2GiB, '2 gb', 1.5G or 1048576. Every unit has base 1024: 1 GB is 1 GiB.";

struct ReportArguments {
  std::vector<std::string> paths;
  bool as_json = false;
  bool follows = false;
  std::optional<std::string> budget;
  Question question = {.screen = {.is_full = true, .has_guess_list = true}};
};

int print_report(const ReportArguments& arguments) {
  Question question = arguments.question;
  if (arguments.budget) question.screen.budget = detail::parse_size(*arguments.budget, "--budget");
  const auto so_far = [brief = question](const std::vector<Trace>& traces) mutable {
    brief.screen.is_full = brief.screen.has_events = brief.screen.has_guess_list = false;
    return summary(traces, brief);
  };
  const Loaded loaded =
      arguments.follows ? follow(arguments.paths, so_far) : load_traces(arguments.paths);
  print_gaps(loaded);
  if (arguments.as_json) {
    for (const Trace& trace : loaded.traces) {
      fmt::print("{}{}", &trace == &loaded.traces.front() ? "[" : ",\n", trace.report.json());
    }
    fmt::print("]\n");
  } else {
    fmt::print("{}{}", summary(loaded.traces, question), guesses_text(loaded.traces));
  }
  return loaded.complete ? 0 : kFailure;
}

struct ExportArguments {
  std::string path;
  std::string output;
  std::string format;
  std::optional<std::string> device;
};

// Not by the name /dev/stdout: an export replaces a file, and standard output may append to one.
void export_to_stdout(const std::vector<Report>& reports, const ExportOptions& options) {
  std::ifstream exported;
  {
    const sandbox::ScratchFolder folder;
    export_to(reports, folder.path() / "export", options);
    exported.open(folder.path() / "export", std::ios::binary);
  }
  if (!(std::cout << exported.rdbuf())) throw std::runtime_error("cannot print the export");
}

int export_traces(const ExportArguments& arguments) {
  const bool to_stdout = arguments.output == "-";
  ExportOptions options{to_stdout && arguments.format.empty() ? "json" : arguments.format};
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
  to_stdout ? export_to_stdout(reports, options) : export_to(reports, arguments.output, options);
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
                                             const Command& command) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App* const subcommand = app.add_subcommand(name, description);
  subcommand->callback([=, &action, run = command] { action = [=] { return run(*arguments); }; });
  return {subcommand, arguments.get()};
}

// An option whose absence differs from an empty value, such as an unset shell variable.
CLI::Option* add_optional(CLI::App& app, const char* name, std::optional<std::string>& value,
                          const char* description) {
  return app.add_option_function<std::string>(
      name, [&value](const std::string& given) { value = given; }, description);
}

void require_program(CLI::App& command, const std::vector<std::string>& program,
                     const char* example) {
  command.allow_extras();  // So that a program without the dashes gets our own message.
  command.parse_complete_callback([&command, program, example] {
    if (command.remaining_size() == 0 && !program.empty()) return;
    const std::vector<std::string> extras = command.remaining();
    throw CLI::ValidationError(
        command.get_name() +
        (!extras.empty() && extras.front().starts_with('-')
             ? " has no option " + extras.front()
             : std::string(" takes its program after two dashes, as in: ") + example));
  });
}

std::vector<CLI::Option*> add_sandbox_options(CLI::App& command, SandboxArguments& arguments) {
  return {
      command
          .add_option_function<std::string>(
              "--allow-write", [&](const std::string& path) { arguments.writable.push_back(path); },
              "Let the program change the real files at this path. It can be repeated")
          ->trigger_on_parse()
          ->type_name("PATH"),
      command.add_flag("--allow-network", arguments.allows_network,
                       "Let the program connect to other programs and machines"),
      command.add_flag("--no-sandbox", arguments.is_off,
                       "Run with no sandbox: made-up values can reach real files and the network")};
}

void add_run(CLI::App& app, Action& action, const std::vector<std::string>& program) {
  const auto [command, arguments] = add_command<RunArguments>(
      app, "run", "Profile an unchanged program and its child processes", action,
      [program](const RunArguments& given) -> int { run(given, program); });
  command
      ->add_option("-o,--output", arguments->folder,
                   "Where the traces go (default: opmem-DATE-TIME)")
      ->type_name("DIR");
  command->add_flag("--light", arguments->light,
                    "Leave out stacks, modules, tensors and retainers, which cost time");
  for (const detail::Switch& each : detail::kSwitches) {
    if (each.flag == nullptr) continue;
    bool& value = arguments->options.*each.member;
    command->add_flag_callback(
        each.flag, [&value, flipped = !value] { value = flipped; }, each.help);
  }
  CLI::Option* const heap = command->add_flag(
      "--heap", arguments->heap, "Count malloc's blocks too, in any dynamically linked program");
  add_optional(*command, "--heap-threshold", arguments->heap_threshold,
               "Leave out smaller heap blocks (default: 4KiB)")
      ->type_name("SIZE")
      ->needs(heap);
  CLI::Option* const card =
      add_optional(*command, "--virtual-gpu", arguments->virtual_gpu,
                   "Run PyTorch's CUDA code with no card, as if on this one: h100, a100:2")
          ->type_name("CARD[:COUNT]");
  for (CLI::Option* const each : add_sandbox_options(*command, arguments->sandbox))
    each->needs(card);
  add_optional(*command, "--max-trace", arguments->max_trace,
               "Size limit of each trace (default: 1GiB)")
      ->type_name("SIZE");
  command->footer(
      std::string("The program follows two dashes: opmem run -- python train.py\n"
                  "Naming any of --stack, --modules, --tensors or --no-ops selects just those.\n") +
      kSizes);
  require_program(*command, program, "opmem run -- python train.py");
}

void add_trial_options(CLI::App* command, FitArguments* arguments) {
  command
      ->add_option("--gpu", arguments->gpu, "The GPU to simulate, such as h100, rtx4090 or a100:8")
      ->type_name("CARD[:COUNT]")
      ->required();
  add_optional(*command, "--memory", arguments->memory, "Override the GPU's capacity")
      ->type_name("SIZE");
  add_optional(*command, "--margin", arguments->margin,
               "Memory for the CUDA context and NCCL (default: by card and ranks)")
      ->type_name("SIZE");
  add_optional(*command, "--host-memory", arguments->host_memory,
               "The RAM of one host, to judge the job's CPU tensors by")
      ->type_name("SIZE");
  add_optional(*command, "--ranks", arguments->ranks,
               "Simulate rank 0 of this many (default: from torchrun's arguments)")
      ->type_name("N");
  command->add_flag("--all-samples", arguments->measures_all,
                    "Read every sample to find the largest batch, however long that takes");
  add_sandbox_options(*command, arguments->sandbox);
  command
      ->add_option_function<double>("--seconds",
                                    [arguments](double given) { arguments->seconds = given; })
      ->group("");
  add_optional(*command, "--screen", arguments->screen_file, "")->group("");
  command->add_flag("--json", arguments->as_json,
                    "Print one JSON object, and send other output to standard error");
}

void add_fit(CLI::App& app, Action& action, const std::vector<std::string>& program) {
  const auto [command, arguments] = add_command<FitArguments>(
      app, "fit", "Exit 0 if a program fits a GPU, 1 if not, 2 if that is inconclusive", action,
      [program](const FitArguments& given) { return fit_command(given, program); });
  add_trial_options(command, arguments);
  command
      ->add_option("--with", arguments->changes,
                   "Apply changes to the script as it runs: checkpoint, micro_batch=2, shard=8")
      ->allow_extra_args(false)
      ->type_name("CHANGE,...");
  add_optional(*command, "--steps", arguments->steps,
               "Stop after this many optimizer steps (default: run each part of the job)")
      ->type_name("N");
  add_optional(*command, "--largest", arguments->largest,
               "Find the largest number that fits in place of {NAME} in the command")
      ->type_name("NAME=LOW..HIGH");
  add_optional(*command, "-o,--output", arguments->folder,
               "Keep the verdict's trace here, and what the program wrote")
      ->type_name("DIR");
  command->footer(
      std::string("The program follows two dashes: opmem fit --gpu h100 -- python train.py\n") +
      kSizes);
  require_program(*command, program, "opmem fit --gpu h100 -- python train.py");
}

void add_tune(CLI::App& app, Action& action, const std::vector<std::string>& program) {
  const auto [command, arguments] = add_command<TuneArguments>(
      app, "tune", "Find settings with which a PyTorch training job fits a GPU, by running them",
      action, [program](const TuneArguments& given) { return tune_command(given, program); });
  add_trial_options(command, arguments);
  add_optional(*command, "--max-cards", arguments->max_cards,
               "The most cards that a plan may use (default: 8)")
      ->type_name("N");
  command->add_flag("--same-results", arguments->wants_same_results,
                    "Leave out plans that may change what the job computes");
  command->footer(
      std::string("The program follows two dashes: opmem tune --gpu h100 -- python train.py\n") +
      kSizes);
  require_program(*command, program, "opmem tune --gpu h100 -- python train.py");
}

void add_report(CLI::App& app, Action& action) {
  const auto [command, arguments] = add_command<ReportArguments>(
      app, "report", "Show who holds the peak, how to lower it, and what grows", action,
      print_report);
  command->add_option("PATH", arguments->paths, "Traces, or folders of them")->required();
  CLI::Option* const json = command->add_flag("--json", arguments->as_json,
                                              "Print a list of JSON exports, heaviest first");
  Question& question = arguments->question;
  Within& within = question.screen.within;
  for (CLI::Option* const option :
       {add_optional(*command, "--device", question.device,
                     "Such as cpu or cuda:1 (default: the accelerator with the highest peak)"),
        command
            ->add_option_function<std::int64_t>(
                "--step", [&within](std::int64_t step) { within.step = step; },
                "Show the peak within this step, from 1")
            ->type_name("N"),
        add_optional(*command, "--phase", within.phase,
                     "Or within setup, forward, backward, optimizer or inference"),
        add_optional(*command, "--scope", within.scope,
                     "Or while this scope is open. These three combine"),
        add_optional(*command, "--by", question.screen.by,
                     "Sum the rows by op, scope, module, line, role, tag, shape, source, function "
                     "or library")
            ->type_name("KEY"),
        command
            ->add_option_function<std::size_t>(
                "--top", [&question](std::size_t top) { question.screen.top = top; },
                "Show this many rows in each list")
            ->check(CLI::Range(1, 1'000'000).description(""))
            ->type_name("N"),
        add_optional(*command, "--budget", arguments->budget,
                     "List the fixes that together bring the peak down to this")
            ->type_name("SIZE"),
        command->add_flag("--ops", question.with_ops, "Add the table of ops and scopes")}) {
    option->excludes(json);
  }
  command->add_flag("--follow", arguments->follows, "Keep the summary current until the job ends")
      ->excludes(json, "--step", "--phase", "--scope", "--budget");
  command->footer(kSizes);
}

void add_export(CLI::App& app, Action& action) {
  const auto [command, arguments] = add_command<ExportArguments>(
      app, "export", "Write a trace in another format", action, export_traces);
  command->add_option("PATH", arguments->path, "A trace, or a folder of them")->required();
  command
      ->add_option("-o,--output", arguments->output, "The file to write, or - for standard output")
      ->type_name("FILE")
      ->required();
  command
      ->add_option(
          "--format", arguments->format,
          "chrome, csv, html, json, pprof or snapshot (default: by the file's ending; json for -)")
      ->type_name("NAME");
  add_optional(*command, "--device", arguments->device,
               "For csv, pprof and snapshot: a device, such as cpu or cuda:1");
}

void add_diff(CLI::App& app, Action& action) {
  using Arguments = std::pair<std::string, std::string>;
  const auto [command, arguments] = add_command<Arguments>(
      app, "diff", "Show what changed in the peak, by phase, role, op, module and line", action,
      [](const Arguments& given) { return diff(given.first, given.second); });
  command->add_option("OLD", arguments->first, "A trace, or a folder of them")->required();
  command->add_option("NEW", arguments->second, "A trace, or a folder of them")->required();
}

void add_check(CLI::App& app, Action& action) {
  const auto [command, arguments] = add_command<CheckArguments>(
      app, "check", "Exit 1 if any process is over a limit, 2 if that is inconclusive", action,
      check);
  command->add_option("PATH", arguments->path, "A trace, or a folder of them")->required();
  add_optional(*command, "--max-peak", arguments->max_peak, "Limit on any device's peak")
      ->type_name("SIZE");
  add_optional(*command, "--max-rss", arguments->max_rss, "Limit on peak RSS")->type_name("SIZE");
  add_optional(*command, "--max-growth", arguments->max_growth,
               "Limit on steady growth per step, for each device and for RSS outside tensors")
      ->type_name("SIZE");
  CLI::Option* const baseline = add_optional(*command, "--baseline", arguments->baseline,
                                             "An earlier run, whose peaks are the limits")
                                    ->type_name("PATH");
  command
      ->add_option("--tolerance", arguments->tolerance,
                   "How far above the baseline is fine, as in 10MiB or 5% (default: 0)")
      ->type_name("SIZE|PERCENT")
      ->needs(baseline);
  command->footer(kSizes);
}

void add_doctor(CLI::App& app, Action& action) {
  app.add_subcommand("doctor", "Build the PyTorch adapter now, and say what works here")
      ->callback([&action] { action = doctor; });
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("A memory profiler for tensor programs.", "opmem");
  app.set_version_flag("--version", "opmem " OPMEM_VERSION);
  Action action;
  app.add_flag_callback(
      "--cmake-dir",
      [&] {
        action = [] {
          const auto folder = fit::library_folder() / "cmake/opmem";
          fmt::print("{}\n", folder.lexically_normal().native());
          return 0;
        };
      },
      "Print the folder of the CMake package, for -Dopmem_DIR");
  // The program's own arguments never pass through the parser, which would split "[a,b]".
  char** const end = argv + argc;
  const std::string_view first = argc > 1 ? argv[1] : "";
  char** const dashes = first == "run" || first == "fit" || first == "tune"
                            ? std::find(argv, end, std::string_view("--"))
                            : end;
  for (const auto add : {add_run, add_fit, add_tune})
    add(app, action, {std::min(dashes + 1, end), end});
  for (const auto add : {add_report, add_export, add_diff, add_check, add_doctor}) add(app, action);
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
    opmem::cli::own_python();
    return opmem::cli::parse_and_run(argc, argv);
  } catch (const opmem::sandbox::Unavailable& error) {
    std::fprintf(stderr, "opmem: %s\n", opmem::cli::unavailable_text(error).c_str());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "opmem: %s\n", error.what());
  }
  return opmem::cli::kFailure;
}
