"""The stand-in for the nodes: it runs every pod as local processes, from its spec alone."""
