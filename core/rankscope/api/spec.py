"""What a user asks for."""

from typing import Annotated

from pydantic import ConfigDict, Field

from rankscope import durations
from rankscope.api.collectors import MODELS, Collectors, Torch
from rankscope.api.model import Model, ObjectName, duration_within, rule, rules
from rankscope.api.target import Target
from rankscope.messages import about_settings
from rankscope.records.protocol import DEFAULT_SECONDS
from rankscope.storage.location import URL_PATTERN

_OTHERS = [name for name in MODELS if name != "torch"]


class Window(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule("!(has(self.duration) && has(self.steps))", "give duration or steps, not both", "steps"),
            rule(
                "!has(self.steps) || self.steps <= 500 || self.allowLong",
                about_settings.TOO_MANY_STEPS(),
                "steps",
            ),
        )
    )

    duration: Annotated[str, duration_within("1ms", "10m")] | None = None
    """How long to collect. With neither duration nor steps it is 5s, or longer until two whole steps fit."""
    steps: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Collect this many iterations of the job instead, the same ones on every rank."""
    steps_timeout: Annotated[str, duration_within("1s", "10m")] = "5m"
    """The longest that a window by steps may take. Its first step must come in a fifth of it."""
    delay: Annotated[str, duration_within("0s", "720h")] = "10s"
    """Wait until each container's first trainer process is this old, and past its first steps. 0s waits for neither."""
    warmup: Annotated[str, duration_within("0s", "10m")] = "2s"
    """Run the profiler this long before the window, and discard that."""
    allow_long: bool = False
    """Allow a torch window over 30s or 500 steps. The trace still ends when the trainer has no memory to spare."""

    @property
    def seconds(self) -> float:
        """The window's length; by steps, the longest that it is waited for."""
        text = self.steps_timeout if self.steps else self.duration
        return durations.seconds(text) if text else DEFAULT_SECONDS


class Reference(Model):
    name: ObjectName
    """The object's name, in this namespace."""


class Destination(Model):
    url: (
        Annotated[
            str,
            Field(
                max_length=512,
                json_schema_extra=rules(
                    rule(
                        f"self.matches(r'{URL_PATTERN}')",
                        "must be s3://bucket or gs://bucket, with an optional /prefix that has no space, . or .. part",
                    )
                ),
            ),
        ]
        | None
    ) = None
    """Where runs go: s3://bucket/prefix or gs://bucket/prefix. Without secretRef, only the chart's is allowed."""
    secret_ref: Reference | None = None
    """A Secret with the bucket's keys. It must have the label rankscope.dev/storage: "true"."""
    endpoint: Annotated[str, Field(max_length=512, pattern=r"^https?://[^\s/?#@]+(/[^\s?#]*)?$")] | None = None
    """The service's URL, if it is not AWS or Google. It must be the chart's own, or in its allowedEndpoints."""
    region: Annotated[str, Field(max_length=63, pattern=r"^[A-Za-z0-9][-A-Za-z0-9]*$")] | None = None
    """The S3 bucket's region."""


class Spec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                f"!has(self.window.duration) || !self.window.duration.matches(r'{durations.PATTERN}') || "
                "duration(self.window.duration) <= duration('30s') || self.window.allowLong || "
                "(!has(self.collectors.torch) && ("
                + " || ".join(f"has(self.collectors.{name})" for name in _OTHERS)
                + "))",
                about_settings.WINDOW_TOO_LONG(),
                "window.duration",
            ),
            rule(
                "!has(self.collectors.ascend) || has(self.window.steps)",
                "ascend counts steps, and has no duration",
                "window.steps",
            ),
        )
    )

    target: Target
    """The pods to profile."""
    window: Window = Window()
    """When to collect, and for how long."""
    collectors: Collectors = Collectors(torch=Torch())
    """The profilers to run. The default is torch alone."""
    destination: Destination | None = None
    """The bucket. The default is the chart's."""
    baseline: Reference | None = None
    """A finished ProfileSession to compare with. A slower step gives a Regression finding."""
    check_only: bool | None = None
    """Capture and inject nothing; only try the bucket and each pod's readiness, as rankscope doctor does."""
    run_id: Annotated[str, Field(max_length=253)] | None = None
    """Any change of the spec starts a new run. This field does nothing else: change it to capture again."""
