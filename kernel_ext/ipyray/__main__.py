"""`python -m ipyray` is the `ipyray` command."""

import sys

from ipyray.cli import main

sys.exit(main())
