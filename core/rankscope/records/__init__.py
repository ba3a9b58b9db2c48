"""What is sent or stored. A field is only ever added, with a default, and a stored key keeps its name."""
