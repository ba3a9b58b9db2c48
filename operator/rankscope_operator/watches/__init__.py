"""ProfileWatches: the adapters between the watch in the core and Kubernetes."""
