from collections.abc import Sequence
from typing import Any

from jaxshim.core.calls import Route

class Target:
    @property
    def capsule(self) -> object: ...
    @property
    def captured_capsule(self) -> object: ...
    def run(
        self,
        name: str,
        operands: Sequence[Any],
        results: Sequence[Any],
        attributes: dict[str, int | str],
        context: int = 0,
        in_double: bool = False,
    ) -> None: ...
    def explain(
        self,
        name: str,
        operands: Sequence[Any],
        results: Sequence[Any],
        attributes: dict[str, int | str],
        threads: int,
    ) -> Route: ...
