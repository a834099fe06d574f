"""Where results can be kept from one run to the next."""

from __future__ import annotations

from typing import Protocol


class Store(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def put(self, key: bytes, content: bytes) -> None: ...
