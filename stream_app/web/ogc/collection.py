"""What the routes need of a collection."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from ...operate.history.answers import Answer, Entry
from ...ways_out.view.box import Box
from .question import Item, Question

Types = dict[str, list[str]]  # JSON Schema's words for the types of each column. A time's word is TIME.
TIME = "date-time"


@dataclass(frozen=True)
class Page:
    items: list[Item]
    has_more: bool = False
    matched: int | None = None  # On all pages, where that is known without reading them.
    source: Answer[Entry] | None = None  # Of the archive.
    warnings: list[str] = field(default_factory=list)


class Collection(ABC):
    id: str
    title: str
    description: str
    own_columns: Types

    async def exists(self) -> bool:
        return True

    async def extent(self) -> Box | None:
        """None where it is not known."""
        return None

    async def columns(self) -> Types:
        """A property may have the name of one of the collection's own columns, which then has the types of both."""
        types = await self.property_types()
        own = {name: list(dict.fromkeys(kinds + types.get(name, []))) for name, kinds in self.own_columns.items()}
        return own | {name: kinds for name, kinds in types.items() if name not in own}

    @abstractmethod
    async def property_types(self) -> Types: ...

    @abstractmethod
    async def page(self, question: Question, after: str, limit: int) -> Page:
        """In a fixed order, the first items after the one with the id `after`."""

    @abstractmethod
    async def one(self, question: Question, item_id: str) -> Page:
        """A page with that item, or an empty one."""
