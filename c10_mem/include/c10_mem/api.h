#pragma once

#include <cstddef>

// For the few thread-local words that malloc's callers reach. The general way to find such a word
// may itself call malloc, and is slower.
#ifdef __GLIBC__
#define C10_MEM_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) constinit thread_local
#else
#define C10_MEM_THREAD_LOCAL constinit thread_local
#endif

/// Marks what the shared libraries export. Everything else is hidden.
#define C10_MEM_API __attribute__((visibility("default")))
