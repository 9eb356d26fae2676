"""`python export.py FOLDER`: writes the published all-MiniLM-L6-v2 there, ready to push."""

import shutil
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def export(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in "onnx/model.onnx", "tokenizer.json":
        shutil.copyfile(hf_hub_download(REPOSITORY, name), folder / Path(name).name)
    shutil.copyfile(Path(__file__).with_name("handler.py"), folder / "handler.py")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    export(Path(sys.argv[1]))
