"""The model of examples/chat: SmolLM2-135M-Instruct as a GGUF file, for the real llama.cpp."""

from hack.examples import example_artifact


def chat_model():
    """The file's path. Its folder holds nothing else, and is shared: do not change it."""
    (file,) = example_artifact("chat").iterdir()
    return file
