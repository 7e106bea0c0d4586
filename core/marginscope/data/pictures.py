"""Examples as pictures for a page."""

import base64
import io

import numpy as np

_LONGEST_SIDE = 128


def png_data_url(image: np.ndarray) -> str:
    """Encode a C×H×W image, clipped to [0, 1]. Other than three channels, the first is shown in grey."""
    from PIL import Image

    pixels = np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)
    picture = Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[0])
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
