"""A sweep on a Ray cluster: workers calibrate, quantize and score, and the driver times and publishes."""
