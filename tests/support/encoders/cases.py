"""The texts and folders of which reference.py records sentence-transformers' own answers."""

import json
import shutil
from pathlib import Path

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ANSWERS = Path(__file__).with_name("reference.json")

_STORY = "The ferry left at dawn with 40 crates of pears, and came back empty before the storm. "
TEXTS = [
    "A cup of espresso.",
    # Past the 128 tokens at which tokenizer.json would cut it.
    _STORY * 8 + "Nobody had counted the cards in the rack.",
    "",
    "  Crème BRÛLÉE,\r\n東京 and 🙂 [SEP] too ",
    # Past the model's 256.
    "Each node holds four cards. " * 30 + _STORY * 40,
    _STORY * 2,
]
QUERY = "When did the ferry leave?"
DOCUMENTS = [TEXTS[0], _STORY, "", TEXTS[4], "Ferries leave the harbour every hour."]
# Both halves of its pairs must be cut.
LONG_QUERY = "What became of the pears on the ferry? " * 50

_MODES = "cls_token max_tokens mean_tokens mean_sqrt_len_tokens weightedmean_tokens lasttoken"
# Every setting that differs from the published folder's.
UNUSUAL = {
    "1_Pooling/config.json": {f"pooling_mode_{mode}": True for mode in _MODES.split()},
    "sentence_bert_config.json": {"max_seq_length": 24, "do_lower_case": True},
    "tokenizer_config.json": {"do_lower_case": False, "truncation_side": "left"},
    "config_sentence_transformers.json": {
        "prompts": {"query": "Find: "},
        "default_prompt_name": "query",
        "truncate_dim": 2200,
    },
}
# Of such a vector, every 32nd number is recorded.
UNUSUAL_STEP = 32


def copy_settings(source, target):
    for file in source.rglob("*.json"):
        (copy := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def make_unusual(folder):
    for name, changes in UNUSUAL.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))
    without_normalize = json.loads((folder / "modules.json").read_text())[:2]
    (folder / "modules.json").write_text(json.dumps(without_normalize))
