"""Tells the program's own exceptions from those of our code, which we turn into warnings."""

import traceback


def came_from_handler(error: BaseException) -> bool:
    """Whether a signal handler raised it. A handler is given the frame that it interrupted."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        arguments = list(frame.f_locals.values())
        arguments += [each for rest in arguments if type(rest) is tuple for each in rest]
        if frame.f_back is not None and any(each is frame.f_back for each in arguments):
            return True
    return False
