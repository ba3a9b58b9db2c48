"""A long list, filtered, sorted and cut into pages by the address's query."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Choice(Generic[_Item]):
    """A filter that offers the values which the items have."""

    any: str  # its name while nothing is chosen
    values_of: Callable[[_Item], Collection[str]]
    offered: Sequence[str] = ()  # if it offers these instead


@dataclass(frozen=True)
class Listing(Generic[_Item]):
    name: str  # of its parameters, since a page may have several lists
    items: Sequence[_Item]
    text_of: Callable[[_Item], str]
    query: Mapping[str, str]
    size: int = 50
    # By column, the first being the usual order. An item whose key is None comes last.
    orders: Mapping[str, Callable[[_Item], Any]] = field(default_factory=dict)
    falling: Collection[str] = ()  # the columns that begin with their largest
    choices: Mapping[str, Choice[_Item]] = field(default_factory=dict)

    def key(self, part: str) -> str:
        return f"{self.name}-{part}"

    @property
    def sought(self) -> str:
        return self.query.get(self.name, "").strip()

    def chosen(self, choice: str) -> str:
        return self.query.get(self.key(choice), "")

    @property
    def is_filtered(self) -> bool:
        return bool(self.sought) or any(map(self.chosen, self.choices))

    def offered(self, choice: str) -> list[str]:
        """Nothing if it could not narrow the list."""
        known = self.choices[choice]
        values = {value for item in self.items for value in known.values_of(item)}
        if not (known.offered or len(values) > 1 or self.chosen(choice)):
            return []
        return list(filter(None, dict.fromkeys([*(known.offered or sorted(values)), self.chosen(choice)])))

    @property
    def order(self) -> tuple[str, bool]:
        """The column, and whether it is reversed."""
        asked = self.chosen("sort")
        is_known = asked.removeprefix("-") in self.orders
        return (asked.removeprefix("-"), asked.startswith("-")) if is_known else (next(iter(self.orders), ""), False)

    @cached_property
    def matches(self) -> Sequence[_Item]:
        found = self.items
        for name, choice in self.choices.items():
            if value := self.chosen(name):
                found = [item for item in found if value in choice.values_of(item)]
        if words := self.sought.lower().split():
            found = [item for item in found if all(map(self.text_of(item).lower().__contains__, words))]
        column, is_reversed = self.order
        if not column:
            return found
        keyed = [(self.orders[column](item), item) for item in found]
        known = sorted(
            (pair for pair in keyed if pair[0] is not None),
            key=lambda pair: pair[0],
            reverse=is_reversed != (column in self.falling),
        )
        return [*(item for _, item in known), *(item for key, item in keyed if key is None)]

    @property
    def pages(self) -> int:
        return max(1, -(-len(self.matches) // self.size))

    @property
    def page(self) -> int:
        asked = self.chosen("page")
        return min(max(int(asked), 1), self.pages) if asked.isdecimal() and len(asked) < 9 else 1

    @property
    def rows(self) -> Sequence[_Item]:
        return self.matches[(self.page - 1) * self.size : self.page * self.size]

    @property
    def span(self) -> str:
        before = (self.page - 1) * self.size
        return f"{before + 1:,} to {before + len(self.rows):,} of {len(self.matches):,}"

    @property
    def other_parameters(self) -> dict[str, str]:
        """All but its filters and its page."""
        own = {self.name, self.key("page"), *map(self.key, self.choices)}
        return {key: value for key, value in self.query.items() if key not in own}

    def link(self, page: int) -> str:
        return self._link({**self.query, self.key("page"): page})

    def sorted_link(self, column: str) -> str:
        kept = {key: value for key, value in self.query.items() if key != self.key("page")}
        return self._link(kept | {self.key("sort"): f"-{column}" if self.order == (column, False) else column})

    @property
    def unfiltered_link(self) -> str:
        return self._link(self.other_parameters)

    def _link(self, query: Mapping[str, object]) -> str:
        return f"?{urlencode(query)}#{self.name}"
