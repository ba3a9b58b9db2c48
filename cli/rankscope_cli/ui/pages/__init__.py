"""The pages. None of them changes anything."""

from rankscope_cli.ui.views.runs import Run

BUCKET_SECONDS = 1.0  # the verdict is in the status, and does not wait for a slow bucket
RETRY_SECONDS = 5


def pace(found: list[Run]) -> int:
    return 3 if any(run.is_live for run in found) else 10
