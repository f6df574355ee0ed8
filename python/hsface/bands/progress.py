"""How far a fit or a study has come."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")
Callback = Callable[[int, int], None]

_TICKS = 100


class Progress:
    """True shows a bar for each stage. A callable hears (done, total) for all stages as one."""

    def __init__(self, shown: bool | Callback = False, stages: int = 1) -> None:
        self._callback = shown if callable(shown) else None
        self._bars = bool(shown) and not callable(shown)
        self._total, self._begun, self._told = stages * _TICKS, 0, -1

    def track(self, items: Iterable[Item], label: str, total: int, done: int = 0) -> Iterable[Item]:
        """The items of the next stage. Bars need a terminal or a notebook on standard error."""
        start = self._begun * _TICKS
        self._begun += 1
        if self._callback:
            return self._counted(items, start, total, done)
        console = Console(stderr=True)
        if self._bars and (console.is_terminal or console.is_jupyter):
            return track(items, label, total, completed=done, console=console, transient=True)
        return items

    def skip(self) -> None:
        """Pass over a stage that has nothing to do."""
        self._begun += 1

    def finish(self) -> None:
        """Report that all is done."""
        self._tell(self._total)

    def _counted(self, items: Iterable[Item], start: int, total: int, done: int) -> Iterator[Item]:
        for number, item in enumerate(items, done):
            # A stage may need more steps than it planned.
            self._tell(start + min(number * _TICKS // total, _TICKS - 1))
            yield item

    def _tell(self, done: int) -> None:
        if self._callback and done > self._told:
            self._told = done
            self._callback(done, self._total)
