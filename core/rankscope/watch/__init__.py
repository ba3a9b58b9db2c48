"""A watch: from the sidecars' pulses to incidents. The operator and `rankscope run --watch` both run it."""
