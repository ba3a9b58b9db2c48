"""One run, from waiting for the pods to the manifest. Nothing in this package is public."""
