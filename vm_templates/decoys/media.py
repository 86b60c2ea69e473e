"""Writers of picture and sound decoys. Each aims at a size and comes near it."""

import io
from random import Random

import numpy as np
from PIL import Image

from vm_templates.decoys import prose

_JPEG_BYTES_PER_PIXEL = 0.31
_PNG_BYTES_PER_PIXEL = 1.5
_MP3_HEADER = b"\xff\xfb\x90\xc0" + bytes(
    17
)  # MPEG-1 layer III, 128 kbit/s, 44.1 kHz, mono; no samples coded
_MP3_FRAME = 417


def photo_shape(size: int) -> tuple[int, int]:
    """Width and height of the JPEG that `jpg` writes for this size."""
    return _shape(size / _JPEG_BYTES_PER_PIXEL)


def jpg(rng: Random, size: int) -> bytes:
    out = io.BytesIO()
    _picture(rng, *photo_shape(size), grain=24).save(out, "JPEG", quality=85)
    return out.getvalue()


def png(rng: Random, size: int) -> bytes:
    out = io.BytesIO()
    _picture(rng, *_shape(size / _PNG_BYTES_PER_PIXEL), grain=4).save(out, "PNG", compress_level=3)
    return out.getvalue()


def mp3(rng: Random, size: int) -> bytes:
    """Silence, with noise as each frame's ancillary data so that the bytes look like a recording's."""
    title = b"\0" + prose.sentence(rng).encode()[:60]
    tag = b"TIT2" + len(title).to_bytes(4, "big") + b"\0\0" + title
    frames = (
        _MP3_HEADER + rng.randbytes(_MP3_FRAME - len(_MP3_HEADER)) for _ in range(4 + size // _MP3_FRAME)
    )
    return b"ID3\x03\0\0" + len(tag).to_bytes(4, "big") + tag + b"".join(frames)


def _shape(pixels: float) -> tuple[int, int]:
    unit = max(round((pixels / 12) ** 0.5), 4)
    return 4 * unit, 3 * unit


def _picture(rng: Random, width: int, height: int, grain: int) -> Image.Image:
    """Soft patches of colour under a camera's grain."""
    patches = Image.frombytes("RGB", (5, 4), rng.randbytes(60)).resize(
        (width, height), Image.Resampling.BICUBIC
    )
    noise = np.frombuffer(rng.randbytes(width * height), np.uint8).reshape(height, width, 1) % grain
    return Image.fromarray(np.minimum(np.asarray(patches), 255 - grain) + noise)
