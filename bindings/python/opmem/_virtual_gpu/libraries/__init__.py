"""What opmem knows of outside libraries, one file for each. Every file here is loaded.

A file is loaded before its library is imported, and may define any of these:

    join_process()    Called in every process on the virtual GPU.
    go_offline()      Called in the sandbox, so that the library works with no network.
    join_trial(job)   Called under `opmem fit`, to tell `job` of the library's steps and phases.
    join_changes()    Called there too, to apply `--with` by the library's own arguments.
    join_trainer_subclass(cls)
                      Called there too, for each subclass of transformers' Trainer.
    launcher_edit(ranks, hosts)
                      How to start that many, if the job came from the library's launcher.
    TRAINER_MODULES   Those that define a trainer, which then applies the changes.
    SETTINGS_CLASSES  Those, by module and name, whose constructors the changes are applied in.
    IMPORTS_TORCH_LATER
                      Packages that put off that import until one of their names is used.
    CHECKPOINTS_ALL, CHECKPOINTS_NONE
                      A model's methods that switch its checkpointing, in training and eval mode.
    PHASES            "evaluation" or "save", by the module and name of a function.
    RETRYING_FUNCTIONS
                      Those, by module and name, that try again after running out of memory.
    GATHERS_ON_HOST   Those that evaluate, and give their outputs to NumPy.
    FAULT_CHECKS      Those that read a bool from the card, which is false in a healthy run.
    WARM_UP_MODULES   They run made-up requests and drop the answers, so no value there matters.
    WORKER_MODULES    A process that has imported one serves a parent, which must not see it exit.
    sample_lengths(dataset)
                      The samples' lengths in each field, if they are known without reading them.
    stream_of_all_ranks(stream)
                      The IterableDataset of which this one is a rank's share, if it is known.
    WEIGHT_MODULES    Modules whose tensors on the CPU are weights, and need no values.
    WEIGHT_FUNCTIONS  The names of functions of which the same holds.
"""

import importlib
import os
from typing import Any


def each(name: str) -> list[Any]:
    """The attribute of that name, from every file that has it."""
    # Not by pkgutil, whose imports would slow the start of every process.
    stems = sorted(file.removesuffix(".py") for file in os.listdir(__path__[0]))
    public = [stem for stem in stems if stem.isidentifier() and not stem.startswith("_")]
    modules = [importlib.import_module(f"{__name__}.{stem}") for stem in public]
    return [getattr(module, name) for module in modules if hasattr(module, name)]
