"""Put the probe into the folder that a trainer shares with its sidecar."""

import compileall
import platform
from importlib import resources
from pathlib import Path

from rankscope.payloads import IMAGE_VARIABLES, KINETO_CONFIG, NOTE_ENV, PROBE, note_env


def install(folder: Path, for_any_user: bool) -> None:
    """Raises OSError. It can be repeated, as it is when a node restarts the pod."""
    root = folder / PROBE
    package = root / "rankscope_probe"
    sources = {
        module.name: module.read_bytes()
        for module in resources.files("rankscope_probe").iterdir()
        if module.name[-3:] == ".py"
    }
    # Each Python keeps its own bytecode in __pycache__.
    for place in (root, package, root / "__pycache__", package / "__pycache__"):
        place.mkdir(exist_ok=True)
        place.chmod(0o777 if for_any_user and place.name == "__pycache__" else 0o755)
    _write(root / NOTE_ENV, note_env.program(platform.machine()), 0o755)  # first, since the pod cannot start without it
    _write(root / IMAGE_VARIABLES, b"", 0o666 if for_any_user else 0o644)
    _write(root / "kineto.conf", KINETO_CONFIG.encode())
    start = sources.pop("sitecustomize.py")
    for name, source in sources.items():
        _write(package / name, source)
    _write(root / "sitecustomize.py", start)
    _write(root / "usercustomize.py", start)
    compileall.compile_dir(root, quiet=2)


def _write(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.write_bytes(content)
    path.chmod(mode)
