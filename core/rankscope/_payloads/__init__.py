"""Code that runs beside the trainer. Rankscope hands over its text, and never runs it in a process of its own."""
