"""A photograph in, ImageNet labels out. The model itself is model.onnx, beside this file."""

import numpy as np
from PIL import Image

from npuserve_runtime import Handler

SIZE = 224
CROP = 0.875  # The share of the shorter side that the model was evaluated on.
# A large JPEG is decoded reduced. The margin over SIZE keeps the scores close to a full decode's.
DECODED_SIZE = 336
MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)
# (pixel / 255 - MEAN) / DEVIATION, as one product and one sum.
SCALE, OFFSET = 1 / (255 * DEVIATION), -MEAN / DEVIATION


class Classifier(Handler):
    def load(self):
        self.labels = (self.directory / "labels.txt").read_text().splitlines()

    def preprocess(self, request):
        image = request.image(min_size=DECODED_SIZE)
        side = CROP * min(image.size)
        left, top = (image.width - side) / 2, (image.height - side) / 2
        centre = (left, top, left + side, top + side)
        image = image.resize((SIZE, SIZE), Image.Resampling.BICUBIC, box=centre)
        pixels = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
        pixels *= SCALE
        pixels += OFFSET
        return pixels[np.newaxis]

    def postprocess(self, outputs, request):
        logits = outputs["logits"][0]
        scores = np.exp(logits - logits.max())
        scores /= scores.sum()
        best = [
            {"label": self.labels[index], "score": round(float(scores[index]), 4)}
            for index in np.argsort(-scores)[:3]
        ]
        return {**best[0], "top": best}
