"""A text or a list of texts in, an embedding for each out."""

import numpy as np
from tokenizers import Padding, Tokenizer

from npuserve_runtime import BadRequest, Handler

MOST_TEXTS, MOST_CHARACTERS = 256, 4000


class Embedder(Handler):
    def load(self):
        tokenizer = Tokenizer.from_file(str(self.directory / "tokenizer.json"))
        # The published file pads and cuts every text to 128 tokens. Here a request's texts are
        # padded only to its longest, and the server pads that to the next compiled length.
        tokenizer.padding, tokenizer.truncation = Padding(), None
        self.tokenizer = tokenizer.compile()

    def preprocess(self, request):
        body = request.json()
        texts = [body] if isinstance(body, str) else body
        if not (texts and isinstance(texts, list) and all(isinstance(t, str) for t in texts)):
            raise BadRequest("the body must be a JSON string, or a list of them")
        if len(texts) > MOST_TEXTS or max(map(len, texts)) > MOST_CHARACTERS:
            raise BadRequest(f"send at most {MOST_TEXTS} texts of {MOST_CHARACTERS} characters")
        try:
            encoded = self.tokenizer.encode_batch(texts)
        except (TypeError, UnicodeError):
            raise BadRequest("a text holds half of a surrogate pair") from None
        request.state["mask"] = np.array([each.attention_mask for each in encoded])
        return {
            "input_ids": [each.ids for each in encoded],
            "attention_mask": request.state["mask"],
            "token_type_ids": [each.type_ids for each in encoded],
        }

    def postprocess(self, outputs, request):
        mask = request.state["mask"][..., np.newaxis].astype(np.float32)
        summed = (outputs["last_hidden_state"] * mask).sum(axis=1)
        return {"embeddings": summed / np.linalg.norm(summed, axis=1, keepdims=True)}
