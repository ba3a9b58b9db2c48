"""The probe: Rankscope's part inside a trainer's Python. It counts steps, and starts the profiler when it is asked.

It needs only the standard library of Python 3.8, and never imports torch. It never raises into the job, never waits for
the sidecar, prints nothing, and switches itself off at its first error. Rankscope's own programs only copy these files.
"""
