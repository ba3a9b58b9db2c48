"""Which bucket a run may use, and the signing of its uploads."""
