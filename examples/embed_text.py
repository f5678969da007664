"""Rank sentences by how near they are to a query, with MiniLM from ONNX. It needs the extra `llm`."""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from targets import vulkan

CHECKPOINT = "Xenova/all-MiniLM-L6-v2"


def embed(sentences: list[str]) -> np.ndarray:
    """One vector of length 1 for each sentence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(CHECKPOINT, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(sentences)
    ids, mask = np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])

    # Without `shapes`, the sizes that the file leaves open stay symbolic: one compile serves every batch.
    model = vulkan.compile(hf_hub_download(CHECKPOINT, "onnx/model.onnx"))
    outputs = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
    sums = (outputs["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m examples.embed_text", description=__doc__)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    arguments = parser.parse_args()
    vectors = embed([arguments.query, *arguments.sentences])
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], arguments.sentences, strict=True))[::-1]:
        print(f"{score:5.2f}  {sentence}")
