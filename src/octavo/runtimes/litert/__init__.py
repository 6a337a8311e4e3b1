"""LiteRT, which comes with the `litert` extra: `file` reads and writes `.tflite` files, and `runner` runs one."""
