"""Set-up shared by the command line and the job workers."""

import io
import os
import signal
import sys


def set_up_process() -> None:
    # The libraries' own bars and advice would bury our one-line errors.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot show must not lose a verdict.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Being terminated then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
