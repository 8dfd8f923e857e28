"""Where a job's result goes."""

from abc import ABC, abstractmethod
from typing import Any


class Sink(ABC):
    """The leader prepares, publishes and discards. In between, ranks write to what a copy of the sink names."""

    name: str  # says which checkpoint is this job's
    overwrite = False  # the user allows a published result to be replaced

    @abstractmethod
    def prepare(self) -> None:
        """Refuse now what could not be published later, and make a private place to write to."""

    @abstractmethod
    def publish(self) -> None:
        """Replace the old result, if any, by the new one."""

    @abstractmethod
    def discard(self) -> None:
        """Remove the private place. Called last, whatever happened."""

    def sign(self, receipt: dict[str, Any]) -> dict[str, Any]:
        """Just before publishing: attach the receipt if that is possible, and give it with proof of this result."""
        return receipt

    def published_receipt(self, saved: dict[str, Any] | None) -> dict[str, Any] | None:
        """The receipt, `saved` or attached, of the result that is published now, if that is untouched."""
        return None
