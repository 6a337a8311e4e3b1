"""Runs a file on LiteRT Micro for `micro.py`. Each array in the two npz files holds one port's values for all feeds."""

import sys
from importlib import import_module

import numpy as np


def main(model: str, feeds: str, out: str, outputs: str, arena: str) -> None:
    runtime = import_module("tflite_micro.python.tflite_micro.runtime")
    interpreter, results = runtime.Interpreter.from_file(model, arena_size=int(arena)), []
    for feed in zip(*np.load(feeds).values(), strict=True):
        for index, x in enumerate(feed):
            interpreter.set_input(x, index)
        interpreter.invoke()
        results.append([interpreter.get_output(index).copy() for index in range(int(outputs))])
    np.savez(out, *map(np.stack, zip(*results, strict=True)))
    interpreter.print_allocations()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (RuntimeError, ValueError) as error:
        sys.exit(str(error))
