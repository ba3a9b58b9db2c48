"""Bundles the chart and the examples into the wheel, so that the demo works away from a checkout."""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleAssets(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # A force-include table in pyproject.toml would give editable installs a copy too, which goes stale.
        if version != "editable":
            build_data["force_include"]["charts/rankscope"] = "rankscope_sandbox/bundled/chart"
            build_data["force_include"]["examples"] = "rankscope_sandbox/bundled/examples"
