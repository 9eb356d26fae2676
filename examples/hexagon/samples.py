"""`python samples.py PHOTO FILE.npy`: the photograph and its mirror image, as ResNet-50's input."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "resnet50"))
from handler import Classifier

if len(sys.argv) != 3:
    sys.exit(__doc__)
request = SimpleNamespace(image=lambda: Image.open(sys.argv[1]).convert("RGB"))
pixels = Classifier().preprocess(request)
np.save(sys.argv[2], np.concatenate([pixels, pixels[..., ::-1]]))
