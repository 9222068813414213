"""Serves the console's static files from the folder page/, with a strict Content-Security-Policy."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from pathlib import Path

from starlette.responses import Response

_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Cache-Control": "no-cache",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_FOLDER = Path(str(files(__package__))) / "page"


def page(shows_images: bool) -> Response:
    """Returns index.html, with the policy under which a browser runs it.

    The page may run only this server's scripts, and write no text as HTML. With `shows_images`, it
    may load the items' images from other sites.
    """
    html = (_FOLDER / "index.html").read_text("utf-8")
    (inline_script,) = re.findall("<script>(.*?)</script>", html, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(inline_script.encode()).digest()).decode()
    policy = [
        "default-src 'none'",
        f"script-src 'self' 'sha256-{digest}'",
        "style-src 'self'",
        "connect-src 'self'",
        "img-src 'self' data: https: http:" if shows_images else "img-src 'self'",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
    ]
    headers = _HEADERS | {"Content-Security-Policy": "; ".join(policy)}
    return Response(html, headers=headers, media_type="text/html")


def page_file(name: str) -> Response | None:
    """Returns the script, style or image at this path within page/, or None if there is none."""
    file = _page_files().get(name)
    if file is None:
        return None
    return Response(file.read_bytes(), headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])


@cache
def _page_files() -> dict[str, Path]:
    """Returns all servable files by their paths.

    A request's text is only looked up here and never joined to a path, so it cannot leave the
    folder.
    """
    served = (file for file in _FOLDER.rglob("*") if file.suffix in _MEDIA_TYPES)
    return {file.relative_to(_FOLDER).as_posix(): file for file in served}
