"""The process behind `sparring`, `python -m sparring` and `torchrun -m sparring`."""

import atexit
import gc
import os
import sys


def run() -> None:
    # Torch and transformers bring a million objects. Searching them for garbage while they load, and freeing them at
    # exit, would take over a third of a short command's time.
    gc.set_threshold(20_000)
    status = None

    @atexit.register  # before any library's handler, and so it runs after them all
    def leave() -> None:
        if status is not None:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)

    from sparring.cli import main

    status = main()
    sys.exit(status)


if __name__ == "__main__":
    run()
