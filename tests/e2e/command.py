"""The installed command, run as a user of the sandbox would run it."""

import signal
import subprocess

KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


class Command:
    def __init__(self, sandbox, folder):
        self.folder = folder
        self.env = {"HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", **sandbox.env}

    def environment(self, without=(), **variables):
        return {name: value for name, value in (self.env | variables).items() if name not in without}

    def run(self, *args, program=("rankscope",), without=(), **variables):
        env = self.environment(without, **variables)
        done = subprocess.run([*program, *args], cwd=self.folder, env=env, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def __call__(self, *args, code=0, **options):
        """Standard output; or standard error, where a failure is expected."""
        done = self.run(*args, **options)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stderr if code else done.stdout

    def interrupt(self, cue, *args):
        """Presses Ctrl-C once the cue is on standard error, and returns what is said then."""
        with subprocess.Popen(
            ["rankscope", *args], cwd=self.folder, env=self.env, stderr=subprocess.PIPE, text=True
        ) as run:
            assert any(cue in line for line in run.stderr)
            run.send_signal(signal.SIGINT)
            said = run.stderr.read()
        assert run.returncode == 130 and "Traceback" not in said, said
        return said
