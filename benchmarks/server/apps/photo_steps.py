"""The steps of examples/resnet50/handler.py, as the user of another server writes them."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps

_SIZE, _CROP, _DECODED_SIZE = 224, 0.875, 336
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]
_SCALE, _OFFSET = 1 / (255 * _DEVIATION), -_MEAN / _DEVIATION


def preprocess(image: Image.Image, draft: bool) -> Any:
    """`image` is opened, and not yet decoded."""
    if draft:
        image.draft("RGB", (_DECODED_SIZE, _DECODED_SIZE))
    ImageOps.exif_transpose(image, in_place=True)
    side = _CROP * min(image.size)
    left, top = (image.width - side) / 2, (image.height - side) / 2
    centre = (left, top, left + side, top + side)
    image = image.convert("RGB").resize((_SIZE, _SIZE), Image.Resampling.BICUBIC, box=centre)
    planes = np.ascontiguousarray(np.asarray(image).transpose(2, 0, 1), np.float32)
    planes *= _SCALE
    planes += _OFFSET
    return planes


def softmax(logits: Any) -> Any:
    scores = np.exp(logits - logits.max())
    return scores / scores.sum()


def postprocess(logits: Any, labels: list[str]) -> dict[str, Any]:
    scores = softmax(logits)
    best = [
        {"label": labels[index], "score": round(float(scores[index]), 4)}
        for index in np.argsort(-scores)[:3]
    ]
    return {**best[0], "top": best}
