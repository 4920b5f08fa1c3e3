"""`python -m kmatrix`, by which a service starts the program."""

import sys

from kmatrix.cli.main import main

sys.exit(main())
