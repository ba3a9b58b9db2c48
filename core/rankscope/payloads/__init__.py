"""What goes into a trainer's surroundings, for the webhook and for `rankscope run`.

Rankscope hands over the text of the files in this folder, and never runs them in a process of its own.
"""

from importlib import resources

KINETO_CONFIG = "ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1\n"
OWN_DAEMON_VARIABLES = ("KINETO_IPC_SOCKET_DIR", "KINETO_ONDEMAND_TRACE_DIR")  # a job that sets one has its own

PROBE = "probe"  # its folder, in the one that a container shares with the sidecar
NOTE_ENV = "note-env"  # these three are in there
IMAGE_VARIABLES = "image-env"
IMAGE_PATH_PLACEHOLDER = "image"
OUR_VARIABLES = "RANKSCOPE_KINETO_VARIABLES"  # lists those that the probe may hold back, or give the image's value
DAEMON_VARIABLE = "KINETO_USE_DAEMON"  # it harms a Python that has no probe
DAEMON_FOR_THE_PROBE = "RANKSCOPE_KINETO_USE_DAEMON"  # in its place: the probe sets the real one when it needs it
COMMAND_VARIABLE = "RANKSCOPE_COMMAND"  # the probe reads the shell text in it
GIVEN_PREFIX = "RANKSCOPE_GIVEN_"  # before the name of a variable that we set, for the value that envFrom gave it

NSYS_WRAPPER = (resources.files(__name__) / "nsys.sh").read_text()
NSYS_DEFAULT_TRACE = "cuda,nvtx"

ASCEND_VARIABLE = "PROF_CONFIG_PATH"


def kineto_variables(folder: str, config_file: str, for_any_python: bool = True) -> dict[str, str]:
    """With `for_any_python`, one that the probe misses can be captured too, at the risk of what Kineto does to it."""
    return {
        DAEMON_VARIABLE if for_any_python else DAEMON_FOR_THE_PROBE: "1",
        "KINETO_IPC_SOCKET_DIR": folder,
        "KINETO_ONDEMAND_TRACE_DIR": folder,
        "KINETO_CONFIG": config_file,
    }


def under_nsys(command: list[str], wrapper: str, folder: str, trace: str, tracks_memory: bool) -> list[str]:
    return ["/bin/sh", wrapper, "wrap", folder, trace, "true" if tracks_memory else "false", *command]
