"""One module for each command, with a function of its name. Each imports an extra only when it runs."""
