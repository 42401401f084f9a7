"""Define the shared defaults and limits. This imports nothing, so that `--help` and `--show` stay quick."""

DEFAULT_TIMEOUT_S = 900.0
# For `doctor`: to try one reference, and to install one package.
REFERENCE_LIMIT_S = 40.0
INSTALL_LIMIT_S = 600.0
BASELINE_RUNS = 3
KEEP_JOBS_DAYS = 14
# The most output of a bench script that a job keeps and that the readers accept.
MAX_OUTPUT_BYTES = 256 * 2**20
