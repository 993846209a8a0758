"""A cover, in a format that players show."""

import io

from PIL import Image

from vllm_voxtalker.client.outcome import CommandError

_KEPT = "JPEG", "PNG"
_CONVERTED = "GIF", "WEBP", "BMP"
_MOST_PIXELS = 50_000_000


def as_cover(data: bytes, name: object) -> bytes:
    try:
        with Image.open(io.BytesIO(data), formats=_KEPT + _CONVERTED) as image:
            if image.format not in _CONVERTED:
                return data
            if image.width * image.height > _MOST_PIXELS:
                raise Image.DecompressionBombError
            image.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=90)
            return jpeg.getvalue()
    except Image.DecompressionBombError as error:
        raise CommandError(f"{name} is too large a picture for a cover.") from error
    except (OSError, ValueError) as error:
        raise CommandError(f"{name} is not a JPEG, PNG, GIF, WebP or BMP picture.") from error
