"""Training in a process of its own, which meets with an accident at a chosen moment."""

import multiprocessing
import os
import resource
import signal
import sys
from itertools import count

import torch
from corpus import micro_arguments

from vocable.cli import main
from vocable.training.loop import Trainer

# Each process is forked from one that has imported everything and computed nothing.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["vocable.pipelines.train", "transformers.models.qwen2.modeling_qwen2"])


def train_apart(data, out, settings, accident=None, *details):
    """Run the command line after `accident(*details)` has set its trap, and return the exit status."""
    process = _CONTEXT.Process(target=_train, args=(micro_arguments(data, out, settings), accident, details))
    process.start()
    process.join(120)
    status = process.exitcode
    process.kill()
    return status


def _train(arguments, accident, details):
    os.setpgrp()
    torch.set_num_threads(1)
    if accident:
        accident(*details)
    sys.argv[1:] = arguments
    main()


def _at_step(number, action):
    step = Trainer.step

    def watched(trainer, load):
        if load.step == number:
            action()
        return step(trainer, load)

    Trainer.step = watched


def kill_after_calls(step, calls):
    """SIGKILL, so many function calls after `step` has begun."""
    made = count()
    _at_step(step, lambda: sys.setprofile(lambda *_: next(made) == calls and signal.raise_signal(signal.SIGKILL)))


def kill_at_file(event, name):
    """SIGKILL, just before a file with `name` in its path is opened, renamed or removed."""
    sys.addaudithook(lambda kind, paths: kind == event and name in str(paths) and signal.raise_signal(signal.SIGKILL))


def terminate(step):
    """SIGTERM for every process of the job, as a scheduler sends it."""
    _at_step(step, lambda: os.killpg(0, signal.SIGTERM))


def fill_disk(step, room, log):
    """From `step` on, a file can have only `room` bytes."""
    sys.stderr = open(log, "w", buffering=1)  # noqa: SIM115, PTH123
    _at_step(step, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
