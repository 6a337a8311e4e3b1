"""Seeded training of a classifier on the CPU."""

import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from octavo.config.spec import Train
from octavo.core.errors import OctavoError
from octavo.core.progress import track

log = logging.getLogger(__name__)


def fit(
    module: torch.nn.Module,
    batch: Callable[[NDArray[np.int64]], NDArray[np.float32]],
    labels: NDArray[np.int64],
    settings: Train,
    threads: int,
) -> None:
    """AdamW under a one-cycle schedule (Smith and Topin, 2019). `batch` gives normalised images, channels last."""
    steps = math.ceil(len(labels) / settings.batch_size)
    random, before = np.random.default_rng(settings.seed % 2**63), torch.get_num_threads()
    layout = _memory_format(
        module, _images(batch(np.arange(min(len(labels), 2))), torch.channels_last), int(labels.max()) + 1
    )
    optimizer = torch.optim.AdamW(module.train().parameters(), settings.learning_rate, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, settings.learning_rate, settings.epochs * steps + 1, pct_start=0.25
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        torch.set_num_threads(threads)
        try:
            for epoch in range(1, settings.epochs + 1):
                right = 0
                # Even batches: a last one of a single image would break batch normalisation.
                batches = np.array_split(random.permutation(len(labels)), steps)
                for indices in track(batches, f"Training, epoch {epoch} of {settings.epochs}"):
                    logits, truth = module(_images(batch(indices), layout)), torch.from_numpy(labels[indices])
                    loss: Any = torch.nn.functional.cross_entropy(logits, truth)
                    if not loss.isfinite():
                        raise OctavoError(f"training diverged in epoch {epoch}. Lower train.learning_rate.")
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                    schedule.step()
                    right += int((logits.argmax(1) == truth).sum())
                log.info("Epoch %d: %.1f%% of the training images right.", epoch, 100 * right / len(labels))
        finally:
            torch.set_num_threads(before)


def _images(array: NDArray[np.float32], layout: torch.memory_format) -> torch.Tensor:
    return torch.from_numpy(array).permute(0, 3, 1, 2).contiguous(memory_format=layout)


def _memory_format(module: torch.nn.Module, images: torch.Tensor, classes: int) -> torch.memory_format:
    """Checks the module on a batch. Channels last trains faster, but a module that calls `view` cannot take it."""
    for layout in (torch.channels_last, torch.contiguous_format):
        try:
            with torch.no_grad():
                module.to(memory_format=layout)
                logits = module.eval()(images.contiguous(memory_format=layout))
        except Exception as error:  # the user's code may raise anything
            fault = f"{type(error).__name__}: {error}"
            continue
        if isinstance(logits, torch.Tensor) and logits.ndim == 2 and logits.shape[1] >= classes:
            return layout
        fault = f"expected scores for {classes} classes, received {getattr(logits, 'shape', type(logits).__name__)}"
    raise OctavoError(
        f"the model cannot be trained on images of shape {list(images.shape[1:])}: {fault}. "
        'Check "args:" and "preprocess:".'
    )
