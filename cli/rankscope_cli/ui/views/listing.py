"""A long list, filtered and cut into pages by the address's query."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar
from urllib.parse import urlencode

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Listing(Generic[_Item]):
    name: str  # of its parameters, since a page may have several lists
    items: Sequence[_Item]
    text_of: Callable[[_Item], str]
    query: Mapping[str, str]
    size: int = 50

    @property
    def sought(self) -> str:
        return self.query.get(self.name, "").strip()

    @cached_property
    def matches(self) -> Sequence[_Item]:
        if not (words := self.sought.lower().split()):
            return self.items
        return [item for item in self.items if all(map(self.text_of(item).lower().__contains__, words))]

    @property
    def pages(self) -> int:
        return max(1, -(-len(self.matches) // self.size))

    @property
    def page(self) -> int:
        asked = self.query.get(self._page_key, "")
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
        return {key: value for key, value in self.query.items() if key not in (self.name, self._page_key)}

    def link(self, page: int) -> str:
        return f"?{urlencode({**self.query, self._page_key: page})}#{self.name}"

    @property
    def _page_key(self) -> str:
        return f"{self.name}-page"
