"""The worker's entry point. It uses old syntax, so that even a Python that is too old can report that."""

import os
import sys

OLDEST_PYTHON = (3, 8)

if __name__ == "__main__":
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("it is version " + sys.version.split()[0] + ", and models need 3.8 or later")
    try:
        import numpy  # noqa: F401
    except ImportError as error:
        sys.exit("it cannot import numpy (" + str(error).strip().splitlines()[-1] + ")")

    # PYTHONSAFEPATH would leave this folder out.
    sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))
    from nereid_worker.main import main

    main()
