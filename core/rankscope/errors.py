"""The failures that a user is expected to fix."""

INTERRUPTED = 130  # the exit code that a shell gives for Ctrl-C


class UserError(Exception):
    """Shown as one sentence, without a traceback: what happened, and what to do next."""

    exit_code = 1


class UsageError(UserError):
    """The command line or the call itself is wrong, whatever the cluster holds."""

    exit_code = 2
