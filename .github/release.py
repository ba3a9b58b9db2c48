"""The release workflow's decisions. It runs in the repository's root, and needs only the standard library.

release.py check                               Refuses a wrong tag or a missing setting.
release.py pin OPERATOR_DIGEST SIDECAR_DIGEST  Makes the chart's default values name the published images.
"""

import os
import re
import sys
from pathlib import Path

CHART = Path("charts/rankscope")
VERSIONS = [
    (Path("core/rankscope/__init__.py"), "__version__"),
    (CHART / "Chart.yaml", "version"),
    (CHART / "Chart.yaml", "appVersion"),
]
REGISTRY = re.compile(r"[a-z0-9][a-z0-9.-]*(:[0-9]+)?(/[a-z0-9._-]+)*")


def check() -> list[str]:
    tag, registry = os.environ["GITHUB_REF_NAME"], os.environ.get("REGISTRY", "")
    problems = []
    for file, key in VERSIONS:
        [version] = re.findall(rf'^{key}(?::| =) "?([^"\s]+)', file.read_text(), re.MULTILINE)
        if tag != f"v{version}":
            problems.append(f"The tag is {tag}, but {key} in {file} is {version}. Make them agree, and tag again.")
    if not registry:
        problems.append("The repository variable REGISTRY is not set. Set it to the HOST/PATH to publish under.")
    elif not REGISTRY.fullmatch(registry):
        problems.append(
            f"The repository variable REGISTRY is {registry!r}. "
            "Set it to HOST/PATH in lower case, with no scheme and no slash at the end."
        )
    if os.environ.get("HAS_LOGIN") != "true":
        problems.append(
            "The repository secret REGISTRY_USERNAME or REGISTRY_PASSWORD is not set. "
            "Set both to a login that may push to the registry."
        )
    return problems


def pin(operator: str, sidecar: str) -> list[str]:
    file = CHART / "values.yaml"
    text = file.read_text()
    edits = [("image.registry", r"image:", r"  ", "registry", os.environ["REGISTRY"])]
    for image, digest in ("operator", operator), ("sidecar", sidecar):
        if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
            return [f"The {image} image's digest is {digest!r}, which is not a SHA-256 digest. Check its build's log."]
        edits.append((f"image.{image}.digest", f"  {image}:", r"    ", "digest", digest))
    # A YAML library would drop the comments, which `helm show values` prints as the chart's help.
    for name, parent, indent, key, value in edits:
        empty = rf'^({parent}\n(?:{indent}.*\n)*?{indent}{key}: )""$'
        text, count = re.subn(empty, rf'\1"{value}"', text, flags=re.MULTILINE)
        if count != 1:
            return [f'Cannot find {name} in {file} with the value "". Restore it, or update .github/release.py.']
    file.write_text(text)
    return []


if __name__ == "__main__":
    problems = {"check": check, "pin": pin}[sys.argv[1]](*sys.argv[2:])
    for problem in problems:
        print(f"::error::{problem}")
    sys.exit(1 if problems else 0)
