"""Turns questions into vectors: by hashing their words, or with a pretrained sentence encoder."""

import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from jaxdeleg.errors import InputError
from jaxdeleg.messages import quoted

BUCKETS = 511
MAX_TOKENS = 256
BATCH = 32
_MODEL_INPUTS = ("input_ids", "token_type_ids", "attention_mask")


def embed(texts: Sequence[str], encoder: str | None) -> Float[np.ndarray, "item width"]:
    """Returns a vector for each text, which depends on no other text."""
    return _hashed(texts) if encoder is None else _encoded(texts, encoder)


def _hashed(texts: Sequence[str]) -> np.ndarray:
    """Returns a hashed bag of words (log counts, at unit length), and the log word count."""
    lower = pc.utf8_lower(pa.array(texts, pa.large_string()))
    # Each punctuation mark, and each character of Chinese, counts as a word.
    spaced = pc.replace_substring_regex(lower, r"([^\pL\pM\pN\s]|\p{Han})", r" \1 ")
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(spaced))
    coded = pc.list_flatten(words).dictionary_encode()
    hashes = [zlib.crc32(word.encode()) % BUCKETS for word in coded.dictionary.to_pylist()]
    counts = np.zeros((len(texts), BUCKETS), np.float32)
    rows = pc.list_parent_indices(words).to_numpy()
    np.add.at(counts, (rows, np.array(hashes, int)[coded.indices.to_numpy()]), np.float32(1))
    length, counts = np.log1p(counts.sum(1, keepdims=True)), np.log1p(counts, out=counts)
    return np.hstack([counts / np.linalg.norm(counts, axis=1, keepdims=True).clip(1e-6), length])


def _encoded(texts: Sequence[str], encoder: str) -> np.ndarray:
    """Returns the mean of each text's token vectors, at unit length."""
    tokenizer, model = _load(encoder)
    order, parts = np.argsort([len(text) for text in texts], kind="stable"), []
    for start in range(0, len(texts), BATCH):
        batch = tokenizer.encode_batch([texts[index] for index in order[start : start + BATCH]])
        columns = np.array([[text.ids, text.type_ids, text.attention_mask] for text in batch])
        offered = dict(zip(_MODEL_INPUTS, columns.swapaxes(0, 1), strict=True))
        inputs = {wanted.name: offered[wanted.name] for wanted in model.get_inputs()}
        parts.append((model.run(None, inputs)[0] * inputs["attention_mask"][..., None]).sum(1))
    sums = np.vstack(parts)[np.argsort(order)]
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)


@cache
def _load(encoder: str) -> tuple[Any, Any]:
    try:
        from huggingface_hub import hf_hub_download
        from onnxruntime import InferenceSession
        from tokenizers import Padding, Tokenizer, Truncation
    except ImportError:
        raise InputError('a sentence encoder needs an extra: pip install ".[encoder]"') from None

    def file(name: str) -> str:
        folder = Path(encoder)
        return str(folder / name) if folder.is_dir() else hf_hub_download(encoder, name)

    try:
        tokenizer = Tokenizer.from_file(file("tokenizer.json"))
        model = InferenceSession(file("onnx/model.onnx"))
    except Exception as error:  # Each of the three libraries has its own kinds.
        raise InputError(
            f"the encoder {quoted(encoder)} must be a model or a folder with tokenizer.json and "
            f"onnx/model.onnx: {quoted(error, 120)}"
        ) from None
    tokenizer.truncation, tokenizer.padding = Truncation(max_length=MAX_TOKENS), Padding()
    return tokenizer.compile(), model
