"""`python samples.py PHOTO FILE.npy`: the photograph and its mirror image, as ResNet-50's input."""

import sys
from pathlib import Path

import numpy as np

from npuserve_runtime import Request

sys.path.insert(0, str(Path(__file__).parents[1] / "resnet50"))
from handler import Classifier

if len(sys.argv) != 3:
    sys.exit(__doc__)
pixels = Classifier().preprocess(Request(Path(sys.argv[1]).read_bytes()))
np.save(sys.argv[2], np.concatenate([pixels, pixels[..., ::-1]]))
