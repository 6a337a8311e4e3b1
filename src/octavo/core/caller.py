"""Leaves the program that calls the Python API as it found it. The libraries that Octavo uses would not."""

import os
import random
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_lock = threading.Lock()
_calls: list[None] = []  # one entry for each call in progress, in any thread
_restore = ExitStack()
# What libraries, or Octavo for them, put into the environment on their one import. Later calls need it too.
_library_environment: dict[str, str] = {}


def ignore_pillows_size_warning() -> None:
    """Octavo has its own limit for an image's size. The warning is named by its module, so as not to import Pillow."""
    warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"PIL\.Image\Z")


@contextmanager
def callers_state_kept() -> Iterator[None]:
    """Restores the random generators, the warnings' filters, the environment and `sys.path`. Also a decorator.

    These belong to the whole process, so of calls that overlap, the first saves them and the last restores them.
    """
    with _lock:
        if not _calls:
            _restore.enter_context(_saved())
        _calls.append(None)
    try:
        yield
    finally:
        with _lock:
            _calls.pop()
            if not _calls:
                _restore.close()


@contextmanager
def _saved() -> Iterator[None]:
    import numpy as np

    python_random, numpy_random = random.getstate(), np.random.get_state(legacy=False)
    variables, path = set(os.environ), list(sys.path)
    os.environ.update({name: value for name, value in _library_environment.items() if name not in variables})
    with warnings.catch_warnings():
        ignore_pillows_size_warning()
        yield
    random.setstate(python_random)
    np.random.set_state(numpy_random)
    _library_environment.update({name: os.environ.pop(name) for name in os.environ.keys() - variables})
    sys.path[:] = path
