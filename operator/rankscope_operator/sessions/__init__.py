"""The ProfileSession controller: Kubernetes' adapters for the state machine in rankscope.run."""
