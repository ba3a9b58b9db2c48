"""Other tools, on the same cases. python -m bench.accuracy.peers --help lists the commands."""
