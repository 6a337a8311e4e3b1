"""The back end `litert`: a `.tflite` file, written through LiteRT's own schema."""
