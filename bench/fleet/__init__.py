"""A watched fleet of real pods and tokens, with simulated sidecars. bench/scale.py shares its pods and its trainers."""
