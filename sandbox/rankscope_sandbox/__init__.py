"""A local cluster without Docker: a real control plane and bucket, and a stand-in for the nodes."""

import sys

from rankscope.errors import UserError

# Checked on import, because elsewhere the modules of this package may not even load.
if sys.platform != "linux":
    raise UserError("The sandbox runs only on Linux; use a Linux machine, or install the chart on a real cluster.")
