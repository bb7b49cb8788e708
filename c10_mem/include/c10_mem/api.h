#pragma once

/// Marks what the shared libraries export. Everything else is hidden.
#define C10_MEM_API __attribute__((visibility("default")))
