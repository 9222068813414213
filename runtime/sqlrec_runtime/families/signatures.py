"""signature.json, which tells the reader of an exported model what goes in and what comes out."""

import json
from pathlib import Path
from typing import Any


def write_signature(folder: Path, signature: dict[str, Any]) -> None:
    text = json.dumps(signature, indent=1, ensure_ascii=False)
    (folder / "signature.json").write_text(text, "utf-8")
