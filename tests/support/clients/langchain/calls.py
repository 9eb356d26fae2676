"""calls.py URL KEY embeds the texts on its input through LangChain, and prints what came of it."""

import json
import sys

import tiktoken
from langchain_openai import OpenAIEmbeddings

# tiktoken would download its vocabulary. This one has a token for each byte.
ranks = {bytes([number]): number for number in range(256)}
tiktoken.get_encoding = lambda name: tiktoken.Encoding(
    name, pat_str=r"\s*\S+|\s+", mergeable_ranks=ranks, special_tokens={}
)

texts, options = json.load(sys.stdin), {"base_url": sys.argv[1], "api_key": sys.argv[2]}
try:
    by_default = OpenAIEmbeddings(model="m", **options).embed_documents(texts)
except Exception as error:
    by_default = f"{type(error).__name__}: {error}"
advised = OpenAIEmbeddings(model="m", check_embedding_ctx_length=False, **options)
answers = {"documents": advised.embed_documents(texts), "query": advised.embed_query(texts[0])}
print(json.dumps({"by default": by_default, **answers}))
