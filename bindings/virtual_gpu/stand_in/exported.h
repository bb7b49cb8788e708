// Brackets functions that have NVIDIA's names.
#pragma once

#define OPMEM_BEGIN_EXPORTS _Pragma("GCC visibility push(default)") extern "C" {
#define OPMEM_END_EXPORTS \
  }                       \
  _Pragma("GCC visibility pop")
