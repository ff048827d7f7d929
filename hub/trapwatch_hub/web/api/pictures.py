"""The one kind of picture that the hub serves."""

from fastapi import Response

from trapwatch_hub.traps import NotFoundError


def picture(jpeg: bytes | None) -> Response:
    if jpeg is None:
        raise NotFoundError("There is no such picture.")
    # The encoding spares it a pointless gzip.
    return Response(jpeg, media_type="image/jpeg", headers={"Content-Encoding": "identity"})
