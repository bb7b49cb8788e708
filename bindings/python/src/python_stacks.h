#pragma once

#include <Python.h>
#include <opmem/detail/tasks.h>

#include <optional>

namespace opmem::python {

/// Lets profiles take Python stacks, and returns whether this version of Python allows it. Needs
/// the GIL.
bool enable_stacks();

/// Leaves out the frames whose code has this very object as its file name. Takes up to six.
void hide_frames(PyObject* file);

/// The task of a generator's or coroutine's frame, if this version of Python lets us follow it.
std::optional<detail::TaskId> task_of(PyFrameObject& frame);

/// Whether this thread may be running a generator or coroutine. Cheap, and needs the GIL.
bool is_in_task() noexcept;

/// The interpreter is about to free its frames.
void disable_stacks();
bool are_stacks_disabled() noexcept;

}  // namespace opmem::python
