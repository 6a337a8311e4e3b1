"""The two engines. `engines.py` is the way in, and `stock.py` wraps ONNX Runtime's own quantizer.

Octavo's engine reads best in the order in which it works, and each folder imports only from those before it:

1. `network/` rewrites the float graph, and cuts it into the steps that each run as one kernel.
2. `calibration/` measures what each tensor holds, and how much noise there would change the model's answers.
3. `planning/` chooses the steps that run in integers, and every tensor's scale and zero point.
4. `fitting/` finds each layer's integer weights, which completes the `QuantizedNetwork`.
5. `backends/` write that as a file.

`build.py` takes a network through steps 3 to 5. `fallback.py` checks the file, and tries a plainer form if it must.
`search.py` makes several, until one keeps the user's limits.
"""
