"""Serves the files of `page/`, and the API's limits as one more of its scripts."""

import json
from importlib.resources import files

from fastapi import FastAPI
from starlette.responses import Response

from nextword_serving.http import schemas

_MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_LIMITS = {
    "characters": schemas.MAX_CHARACTERS,
    "batch": schemas.MAX_BATCH,
    "history": schemas.MAX_HISTORY,
    "newTokens": schemas.MAX_NEW_TOKENS,
}


def add_page(app: FastAPI) -> None:
    folder = files("nextword_serving.http") / "page"
    contents = {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}
    contents["limits.js"] = f"export default {json.dumps(_LIMITS)};\n".encode()
    for name, content in contents.items():
        if media_type := _MEDIA_TYPES.get(name.rpartition(".")[2]):
            response = Response(content, 200, _HEADERS, media_type)
            app.add_route(f"/{name.removesuffix('index.html')}", response, ["GET"])  # type: ignore[arg-type]
