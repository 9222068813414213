"""What `sqlrec serve` was asked for. Each worker gets a copy."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class ServeSettings:
    store: str
    folder: Path  # For the tables of items and users, and copies of the models' files
    models: tuple[str, ...] = ()  # Without any, the whole store
    tables: tuple[str, ...] = ()  # Those of "items" and "users" that were given
    rules: dict[str, str] = field(default_factory=dict)  # --where and --score
    token: str | None = field(default=None, repr=False)
    live_store: str | None = field(default=None, repr=False)  # Only with --live
    live_days: float = 30.0
    follows_trends: bool = True
    has_console: bool = True
    image_column: str | None = None
    is_demo: bool = False  # The console then says that the data is generated.
    trust_code: bool = False
    poll_seconds: float = 1.0
    # Other names that it answers under. None allows any, as a server with a token does by default.
    hosts: frozenset[str] | None = frozenset()
    origins: frozenset[str] = frozenset()  # Other sites whose pages may call it
    max_seconds: float = 20.0
    max_bytes: int = 8_000_000
    max_k: int = 1000
    max_queue: int = 128
    max_models: int = 16

    def table_file(self, side: str) -> Path:
        return self.folder / f"{side}.arrow"
