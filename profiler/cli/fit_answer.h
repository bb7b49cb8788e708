// What `opmem fit` has found, and how it is printed.
#pragma once

#include "fit_trial.h"
#include "report/layout.h"

namespace opmem::cli {

struct FitAnswer {
  FitSetting setting;
  Trial trial;  ///< It gives the verdict.
  /// If it does not fit: the whole run with no limit, unless that failed too.
  std::optional<Trial> unlimited = {};
  /// If only its reserved memory does not fit.
  std::optional<Trial> expandable = {};

  /// Of `--largest`. `value` is that of `trial`.
  struct Search {
    std::string name;
    std::int64_t high = 0;
    std::int64_t value = 0;
    std::optional<std::int64_t> largest = {};
  };
  std::optional<Search> search = {};

  /// The trial whose figures and trace are shown.
  const Trial& shown() const { return unlimited ? *unlimited : trial; }
};

std::string answer_text(const FitAnswer& answer, report::Width width);
std::string answer_json(const FitAnswer& answer);

}  // namespace opmem::cli
