"""assemble.py FOLDER: copies what the sidecar needs of this image into FOLDER, which becomes the next image.

Every training node pulls that image before its first pod can start. It gets Python, our packages, the libraries that
they link to and the CA certificates, and no shell or package manager.
"""

import os
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

_PROGRAMS = ("python", "python3", f"python{sysconfig.get_python_version()}", "rankscope-sidecar", "py-spy")
_SETTINGS = ("/etc/ld.so.cache", "/etc/nsswitch.conf", "/etc/os-release", "/etc/ssl/openssl.cnf", "/etc/pki")
_UNUSED = re.compile(
    r"/(tests?|include|f2py|_examples|config-3[^/]*|ensurepip|idlelib|lib2to3|pydoc_data|tkinter|turtledemo)(/|$)"
    r"|-packages/(pip|numpy/distutils|rankscope_(cli|operator|sandbox))(/|$|-[0-9])"
    # The wheel requires these for the command line. A contract in pyproject.toml keeps the sidecar from importing them.
    r"|-packages/(pydantic(_core)?|_?(py)?yaml|typer|shellingham|rich|pygments|markdown_it(_py)?|mdurl)(/|$|-[0-9])"
    r"|/lib-dynload/(_test|_xx|xx|_ctypes_test|_curses|_dbm|_gdbm|_tkinter|nis\.|readline\.)"
    r"|\.(a|c|h|pxd|pyi|pyx|opt-[12]\.pyc)$"
)


def _with_links(path: Path) -> Iterator[Path]:
    """Each link on the way to it, and then the real file or folder."""
    for step in (*reversed(path.parents), path):
        if step.is_symlink():
            yield step
            yield from _with_links(Path(os.path.normpath(step.parent / step.readlink() / path.relative_to(step))))
            return
    if path.exists():
        yield path


def _tree(top: Path) -> Iterator[Path]:
    for path in _with_links(top):
        if path.is_symlink() or not path.is_dir():
            yield path
        else:
            for child in path.iterdir():
                yield from () if _UNUSED.search(str(child)) else _tree(child)


def _libraries(files: set[Path]) -> Iterator[Path]:
    linked = [str(path) for path in files if ".so" in path.suffixes or path.parent.name == "bin"]
    listing = subprocess.run(["ldd", *linked], capture_output=True, text=True).stdout  # it fails for a script
    for library in set(re.findall(r"(/\S+) \(0x", listing)):
        yield from _with_links(Path(os.path.normpath(library)))


def _debian_records(files: set[Path]) -> Iterator[tuple[str, bytes]]:
    """Of each package that a file comes from. Scanners and the SBOM read them."""
    for listing in Path("/var/lib/dpkg/info").glob("*.list"):
        if any(path.is_file() and path.resolve() in files for path in map(Path, listing.read_text().splitlines())):
            yield listing.stem.partition(":")[0], subprocess.check_output(["dpkg-query", "--status", listing.stem])


def main(image: Path) -> None:
    trust = ssl.get_default_verify_paths()
    tops = [
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *(f"{sysconfig.get_path('scripts')}/{name}" for name in _PROGRAMS),
        *(sys.executable, f"{sys.prefix}/pyvenv.cfg", trust.openssl_cafile, trust.openssl_capath, *_SETTINGS),
    ]
    files = {path for top in tops for path in _tree(Path(top))}
    files |= set(_libraries(files))
    for package, record in dict(_debian_records(files)).items():
        (image / "var/lib/dpkg/status.d").mkdir(parents=True, exist_ok=True)
        (image / "var/lib/dpkg/status.d" / package).write_bytes(record)
        files |= set(_with_links(Path("/usr/share/doc", package, "copyright")))
    for path in files:
        copy = image / path.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy, follow_symlinks=False)
    (image / "tmp").mkdir()
    (image / "tmp").chmod(0o1777)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
