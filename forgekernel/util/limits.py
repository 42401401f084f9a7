"""Defaults and limits that several layers share. It imports nothing, so that `--help` and `--show` stay quick."""

DEFAULT_TIMEOUT_S = 900.0
# For `doctor`: to try one reference, and to install one package.
REFERENCE_LIMIT_S = 40.0
INSTALL_LIMIT_S = 600.0
BASELINE_RUNS = 3
KEEP_JOBS_DAYS = 14
# Of a bench script: the most that a job keeps, and that the readers take.
MAX_OUTPUT_BYTES = 256 * 2**20
