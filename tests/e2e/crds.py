"""Gives the API server new kinds."""

from tests.waiting import eventually


def install(sandbox, source, stdin=None):
    """`kubectl wait` fails, and does not wait, while a definition has no conditions yet."""
    sandbox.kubectl("apply", "--server-side", "-f", str(source), stdin=stdin)
    established = "wait", "--for=condition=Established", "-f", str(source)
    eventually(
        lambda: sandbox.kubectl(*established, stdin=stdin, check=False).returncode == 0, f"{source} to be served"
    )
