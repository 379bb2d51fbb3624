"""The levels that `pgconsole grant` gives. What each may do is in schema/functions/99_grants.sql."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["viewer", "app", "operator"]


@dataclass(frozen=True, slots=True)
class Grant:
    role: str
    level: Level
