"""The options of `sqlrec serve`, as each of its worker processes gets them."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class ServeSettings:
    store: str  # The address of the model store
    folder: Path  # For the tables of items and users, and copies of the models' files
    models: tuple[str, ...] = ()  # Names such as home@prod. Without any, the whole store is served.
    tables: tuple[str, ...] = ()  # "items" if --items was given, and "users" if --users was
    rules: dict[str, str] = field(default_factory=dict)  # --where and --score
    token: str | None = field(default=None, repr=False)
    live_store: str | None = field(default=None, repr=False)  # Its address, with --live
    live_days: float = 30.0  # How long the live store keeps events and logged lists
    follows_trends: bool = True  # Whether live events update the signals of what sells
    has_console: bool = True
    image_column: str | None = None  # The item column with the addresses of the console's images
    is_demo: bool = False  # The console then says that the data is generated.
    trust_code: bool = False  # Whether to load models that hold a user's own code
    poll_seconds: float = 1.0  # The pause between checks for new versions and experiments
    # The host names that the server answers under, beside localhost and IP addresses. None allows
    # any, which is the default with a token.
    hosts: frozenset[str] | None = frozenset()
    origins: frozenset[str] = frozenset()  # Other sites whose pages may call the server
    max_seconds: float = 20.0  # For one request
    max_bytes: int = 8_000_000  # Of a request's body
    max_k: int = 1000  # The longest list
    max_queue: int = 128  # Unanswered requests in each of a worker's queues
    max_models: int = 16  # Versions that a worker keeps loaded

    def table_file(self, side: str) -> Path:
        """Returns the Arrow file with the table of "items" or of "users"."""
        return self.folder / f"{side}.arrow"
