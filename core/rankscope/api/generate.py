"""Write the files that come from the models: python -m rankscope.api.generate [--check], in the checkout's root."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

from rankscope.api import reference
from rankscope.api.crd import RESOURCES, Schema, definition

HEADER = "# Generated from core/rankscope/api by `make generate`. Do not edit.\n"
_REGION = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _yaml(document: Schema) -> str:
    return yaml.safe_dump(document, sort_keys=False, width=120)


def generated_files(root: Path) -> Iterator[tuple[Path, str]]:
    for resource in RESOURCES:
        crd = definition(resource)
        yield root / "crds" / f"{resource.plural}.yaml", HEADER + _yaml(crd)
        crd["metadata"]["annotations"] = {
            "helm.sh/resource-policy": "keep",
            "argocd.argoproj.io/sync-options": "Delete=false,Prune=false",
        }
        template = f"{{{{- if .Values.crds.install }}}}\n{HEADER}{_yaml(crd)}{{{{- end }}}}\n"
        yield root / "charts/rankscope/templates" / f"crd-{resource.plural}.yaml", template
    tables = reference.tables((root / "charts/rankscope/values.yaml").read_text())
    for page in sorted((root / "docs").rglob("*.md")):
        yield page, _REGION.sub(lambda found: found[1] + tables[found[2]] + found[3], page.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if a file is stale")
    check = parser.parse_args().check
    stale = [(path, text) for path, text in generated_files(Path()) if not path.exists() or path.read_text() != text]
    if check and stale:
        sys.exit(f"Stale: {', '.join(str(path) for path, _ in stale)}. Run `make generate`.")
    for path, text in stale:
        path.write_text(text)


if __name__ == "__main__":
    main()
