"""`python -m rigray` is the `rigray` command."""

import sys

from rigray.cli.main import main

sys.exit(main())
