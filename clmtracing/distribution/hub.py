"""The Hugging Face Hub's download routes, as `huggingface_hub` calls them."""

import re

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from clmtracing.distribution.repository import Repository
from clmtracing.workspace.recipients import Recipient

# The same URL gives each recipient other bytes, so no proxy may keep them.
_PRIVATE = {"Cache-Control": "private, no-store"}


def hub_app(repository: Repository, repo_id: str) -> Starlette:
    def admitted(request: Request) -> Recipient:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        recipient = repository.holder(token.strip()) if scheme.lower() == "bearer" else None
        if recipient is None:
            raise _refusal(401, "GatedRepo", "The token is missing, wrong or revoked.", {"WWW-Authenticate": "Bearer"})
        if recipient.revoked:
            raise _refusal(403, "GatedRepo", "Access has been revoked.")
        if request.path_params["repo"] != repo_id:
            raise _refusal(404, "RepoNotFound", f"This server has only {repo_id}.")
        if request.path_params.get("revision", "main") not in {"main", repository.object_id(recipient)}:
            raise _refusal(404, "RevisionNotFound", "There is no such revision.")
        return recipient

    def information(request: Request) -> Response:
        commit, siblings = repository.object_id(admitted(request)), [{"rfilename": name} for name in repository.sizes]
        return JSONResponse({"id": repo_id, "sha": commit, "private": True, "siblings": siblings}, headers=_PRIVATE)

    def tree(request: Request) -> Response:
        recipient = admitted(request)
        if request.path_params.get("path"):
            raise _refusal(404, "EntryNotFound", "There is no such folder.")
        files = [
            {"type": "file", "path": name, "size": size, "oid": repository.object_id(recipient, name)}
            for name, size in repository.sizes.items()
        ]
        return JSONResponse(files, headers=_PRIVATE)

    def resolve(request: Request) -> Response:
        recipient, name = admitted(request), request.path_params["path"]
        headers = _PRIVATE | {"X-Repo-Commit": repository.object_id(recipient)}
        if name not in repository.sizes:
            raise _refusal(404, "EntryNotFound", "There is no such file.", headers)
        size, etag = repository.sizes[name], f'"{repository.object_id(recipient, name)}"'
        resumable = request.method == "GET" and request.headers.get("If-Range", etag) == etag
        part = requested_part(request.headers.get("Range", ""), size) if resumable else None
        span = range(size) if part is None else part
        headers |= {"ETag": etag, "Accept-Ranges": "bytes", "Content-Length": str(len(span))}
        if part is not None:
            if not part:
                raise HTTPException(416, headers={"Content-Range": f"bytes */{size}"})
            headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
        address = request.client.host if request.client else ""
        body = repository.fetch(recipient, address, name, span) if request.method == "GET" else ()
        return StreamingResponse(body, 200 if part is None else 206, headers, "application/octet-stream")

    return Starlette(
        routes=[
            Route("/api/models/{repo:path}/tree/{revision}/{path:path}", tree),
            Route("/api/models/{repo:path}/tree/{revision}", tree),
            Route("/api/models/{repo:path}/revision/{revision}", information),
            Route("/api/models/{repo:path}", information),
            Route("/{repo:path}/resolve/{revision}/{path:path}", resolve),
        ]
    )


def requested_part(header: str, size: int) -> range | None:
    """One range of bytes, empty if it lies past the end. RFC 9110 lets a server ignore any other kind of request."""
    found = re.fullmatch(r"bytes=(?:([0-9]{1,20})-([0-9]{0,20})|-([0-9]{1,20}))", header.strip(), re.IGNORECASE)
    if not found:
        return None
    first, last, suffix = found.groups()
    if suffix:
        return range(max(0, size - int(suffix)), size)
    return range(int(first), min(size, int(last or size) + 1))


def _refusal(status: int, code: str, message: str, headers: dict[str, str] | None = None) -> HTTPException:
    return HTTPException(status, message, {"X-Error-Code": code, "X-Error-Message": message, **(headers or {})})
