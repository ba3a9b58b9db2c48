"""The base of every resource model, and the ways to attach rules that the API server enforces."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from rankscope import durations
from rankscope.messages.text import Text


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        extra="forbid",
        frozen=True,
    )

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


class Collector(Model):
    """A collector's options."""

    has_every_rank: ClassVar[bool] = False  # so a rank without a file makes its pod Incomplete
    needs_a_rank: ClassVar[bool] = True  # if not, its files do not show that a pod trains
    needs_polling: ClassVar[bool] = False  # True if a pod is ready only once its processes poll Kineto's socket
    is_ephemeral: ClassVar[bool] = False  # True if an ephemeral agent runs it, and not the sidecar


def causes(error: ValidationError, root: str = "") -> str:
    """Each field that is wrong, and how. `root` leads the fields' paths."""
    return "; ".join(f"{root}{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())


RULE_MESSAGES: dict[str, Text | str] = {}  # by the expression, for a front end that checks the rules itself


def rule(expression: str, message: Text | str, field: str | None = None) -> dict[str, Any]:
    """A CEL rule. `field` makes the API server's error name that field and not its parent."""
    RULE_MESSAGES[expression] = message
    return {"rule": expression, "message": str(message)} | ({"fieldPath": f".{field}"} if field else {})


def rules(*items: dict[str, Any]) -> dict[str, Any]:
    return {"x-kubernetes-validations": list(items)}


def duration_within(least: str, most: str) -> Any:
    # One rule for form and range, so that "5 seconds" gets this sentence and not a parser's error.
    check = (
        f"self.matches(r'{durations.PATTERN}') && "
        f"duration(self) >= duration('{least}') && duration(self) <= duration('{most}')"
    )
    message = f"must be a duration from {least} to {most}, written like 500ms, 5s or 1m30s"
    return Field(max_length=24, json_schema_extra=rules(rule(check, message)))


ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
