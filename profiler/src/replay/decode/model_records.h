// The records of opmem/detail/model_calls.h.
#pragma once

#include <opmem/detail/model_calls.h>

#include "replay/decode/records.h"

namespace opmem::replay::records {

struct EntersModule {
  Id path;
  std::uint32_t depth;
  bool training;
  bool batch_second;
};
struct LeavesModule {
  std::uint32_t depth;
  bool raised;
};
struct Fact {
  Bytes bytes;
  adapter::Fact fact;
  Id text;
  std::uint32_t number;
};

}  // namespace opmem::replay::records
