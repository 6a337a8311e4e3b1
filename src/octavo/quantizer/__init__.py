"""The two engines. `engines.py` is the way in, and `stock.py` wraps ONNX Runtime's own quantizer.

Octavo's engine reads best in the order in which it works:

1. `network.py` rewrites the float graph, and `steps.py` cuts it into the pieces that each run as one kernel.
2. `calibration/` measures what each tensor holds, and how much noise there would change the model's answers.
3. `planning/` chooses the steps that run in integers, and every tensor's scale and zero point.
4. `fitting/` finds each layer's integer weights, one layer after another.
5. `emit/` writes the nodes, in the forms that the runtime turns into its integer kernels.

`build.py` takes a network through steps 3 to 5. `fallback.py` checks the result, and tries a plainer form if it must.
"""
