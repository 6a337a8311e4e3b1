"""How much input Octavo takes. Each limit lies well above real use, and docs/ states it."""

GIB = 1 << 30

MAX_PIXELS = 120_000_000  # in one image, or one model input
MAX_UNPACKED_BYTES = 256 * GIB
MAX_UNPACK_RATIO = 200  # unpacked bytes for each packed one, judged past the first 256 MiB
MAX_ARCHIVE_FILES = 5_000_000
MAX_MODEL_BYTES = 2 * GIB - 1  # protobuf's ceiling for one file
MAX_YAML_BYTES = 1 << 20
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 200_000  # once aliases are expanded
MAX_CORRUPT_SHARE = 0.2  # of the images read; one corrupt image alone never stops a run
