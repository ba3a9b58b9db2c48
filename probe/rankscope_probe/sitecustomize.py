"""What every Python of a prepared container runs at its start. Any Python can parse it, even 2.7.

It gives back the job's PYTHONPATH and sitecustomize, holds KINETO_USE_DAEMON back, and loads the rest of the probe
only if torch or JAX is imported. It lies in FOLDER/probe, and needs no variable to find the sidecar's shared folder.
"""

import os
import sys

TYPE_CHECKING = False  # so that nothing more is imported into every process
if TYPE_CHECKING:
    from typing import Any  # noqa: F401

HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGE = "_rankscope_probe"
# What stands in PYTHONPATH for the image's value. Kubernetes leaves the second if envFrom has no such variable.
PLACEHOLDERS = (os.path.join(HERE, "image"), "$(PYTHONPATH)")
GIVEN = "RANKSCOPE_GIVEN_"  # before the name of a variable, for the value that envFrom gave it
WATCHED = ("torch", "torch._dynamo", "torch.distributed.launcher.api", "jax")


def image_variables():
    # type: () -> dict[str, str]
    try:
        with open(os.path.join(HERE, "image-env"), "rb") as file:
            text = getattr(os, "fsdecode", str)(file.read())
    except (IOError, OSError):  # noqa: UP024 - they differ in Python 2
        return {}
    return {name: value for name, _, value in (entry.partition("=") for entry in text.split("\0"))}


def hidden_variables():
    # type: () -> dict[str, str]
    """The job's own values of the variables that Rankscope has set."""
    found = image_variables()
    for key in [key for key in os.environ if key.startswith(GIVEN)]:
        name, value = key[len(GIVEN) :], os.environ.pop(key)
        if value != "$(" + name + ")":
            found[name] = value
    return found


def restore_the_path(image):
    # type: (dict[str, str]) -> None
    theirs = image["PYTHONPATH"].split(os.pathsep) if image.get("PYTHONPATH") else []
    before, told = os.environ.get("PYTHONPATH", "").split(os.pathsep), os.environ.pop("RANKSCOPE_COMMAND", None)
    if HERE not in before:
        return
    meant = before if theirs else with_the_scripts_defaults(before, told)
    entries = [new for old in meant or before for new in (theirs if old in PLACEHOLDERS else [old])]
    old_places = [os.path.abspath(entry) for entry in before]
    at = min(sys.path.index(place) for place in old_places if place in sys.path)
    path = sys.path[:at] + [os.path.abspath(entry) for entry in entries]
    path += [place for place in sys.path[at:] if place not in old_places]
    if meant is None and len(entries) > 1 and entries != before:
        # A script that cannot be found has added to the path. If it wrote $PYTHONPATH:/app, the empty first entry meant
        # the working directory. The placeholder stays, so that a child comes here too.
        path.append(os.getcwd())
    else:
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)
    sys.path[:] = [place for at, place in enumerate(path) if place != HERE and place not in path[:at]]


def keep_setdefault_working():
    # type: () -> None
    """For a launcher's `os.environ.setdefault("PYTHONPATH", folder)`, which would find the probe there."""
    environment = type(os.environ)  # type: Any
    usual = environment.setdefault

    def setdefault(self, key, value):
        # type: (Any, Any, Any) -> Any
        if key == "PYTHONPATH" and self.get(key) == HERE:
            self[key] = HERE + os.pathsep + value
        return usual(self, key, value)

    if os.environ.get("PYTHONPATH") == HERE:
        environment.setdefault = setdefault


def is_a_python_s_child():
    # type: () -> bool
    """Its parent has then read the scripts, which takes milliseconds."""
    try:
        with open("/proc/" + str(os.getppid()) + "/cmdline", "rb") as file:
            return os.path.basename(file.read().partition(b"\0")[0]).startswith(b"python")
    except OSError:
        return False


def with_the_scripts_defaults(entries, told):
    # type: (list[str], str | None) -> Any
    if sys.version_info >= (3, 6) and (told or not is_a_python_s_child()):
        try:
            ours = [HERE, PLACEHOLDERS[0], PLACEHOLDERS[1]]
            return load("script_defaults").corrected(entries, ours, told and told.split("\x1f"))
        except Exception:
            pass
    return None


def hold_back_kineto(image):
    # type: (dict[str, str]) -> bool
    """Only variables that Rankscope set are touched. A child inherits no list of them, so what the job sets stays."""
    ours = os.environ.pop("RANKSCOPE_KINETO_VARIABLES", "").split()
    for name in ours:
        if name in image:
            os.environ[name] = image[name]
    if "KINETO_USE_DAEMON" in image or "KINETO_USE_DAEMON" not in ours or os.environ.get("KINETO_USE_DAEMON") != "1":
        return False
    del os.environ["KINETO_USE_DAEMON"]
    return True


def load(name):
    # type: (str) -> Any
    """Under a name of its own, and not through sys.path, so that the job's modules and ours cannot hide each other."""
    if PACKAGE not in sys.modules:
        package = sys.modules[PACKAGE] = type(sys)(PACKAGE)
        package.__path__ = [os.path.join(HERE, "rankscope_probe")]
    return __import__(PACKAGE + "." + name, fromlist=[name])


class ImportWatcher:
    """A finder that finds nothing itself. It only learns when one of WATCHED has been imported."""

    def __init__(self, held_back):
        # type: (bool) -> None
        self.held_back = held_back
        self.searching = set()  # type: set[str]

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name not in WATCHED or name in self.searching:
            return None
        self.searching.add(name)  # another finder may ask all the finders too
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module") and hasattr(spec.loader, "__dict__"):
            self.follow(spec.loader, name)
        return spec

    def follow(self, loader, name):
        # type: (Any, str) -> None
        execute = loader.exec_module

        def exec_module(module):
            # type: (Any) -> None
            had_the_variable = "KINETO_USE_DAEMON" in os.environ
            execute(module)
            if module.__name__ == name:  # a zip file has one loader for all its modules
                vars(loader).pop("exec_module", None)
                self.imported(name, had_the_variable)

        loader.exec_module = exec_module

    def imported(self, name, had_the_variable):
        # type: (str, bool) -> None
        try:  # noqa: SIM105
            load("attach").imported(name, os.path.dirname(HERE), had_the_variable, self.held_back)
        except Exception:
            pass


def start():
    # type: () -> None
    image = hidden_variables()
    restore_the_path(image)
    if sys.version_info >= (3, 8):  # noqa: UP036
        load("unpatched")
        keep_setdefault_working()
        watcher = ImportWatcher(hold_back_kineto(image))
        sys.meta_path.insert(0, watcher)
        if "torch" in sys.modules:  # by a .pth file
            watcher.imported("torch", watcher.held_back or "KINETO_USE_DAEMON" in os.environ)
        if "jax" in sys.modules:
            watcher.imported("jax", False)
    elif sys.version_info >= (3, 6):  # noqa: UP036
        load("exit_guard").install()


def run_the_image_s_own():
    # type: () -> None
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


# It is also installed as usercustomize, for a job that puts a sitecustomize of its own in front of it.
if __name__ in ("sitecustomize", "usercustomize"):
    try:  # noqa: SIM105
        start()
    except Exception:
        pass
    if HERE in sys.path:
        sys.path.remove(HERE)
    run_the_image_s_own()
