"""The exit statuses of `octavo`."""

BAD_INPUT = 2
FAILED_GATE = 3
INTERRUPTED = 130
