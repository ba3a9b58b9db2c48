"""Rankscope's Python API. docs/reference/python.md has examples.

    rankscope.analyze("traces/").verdict

The package also holds what the operator, the sidecar and the command line share.
"""

__version__ = "0.1.0"

__all__ = [
    "Client",
    "Diagnosis",
    "Difference",
    "Finding",
    "Job",
    "Result",
    "Run",
    "Session",
    "UserError",
    "analyze",
    "compare",
    "open_job",
    "open_run",
    "sum_jobs",
]

# The sidecar's first process imports this module and must stay small. So it imports nothing, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from rankscope.library import (
        Client,
        Diagnosis,
        Difference,
        Finding,
        Job,
        Result,
        Run,
        Session,
        UserError,
        analyze,
        compare,
        open_job,
        open_run,
        sum_jobs,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("rankscope.library"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
