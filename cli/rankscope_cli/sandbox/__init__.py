"""The sandbox's first import path, which keeps working. The code is in rankscope_sandbox."""
