"""sentence-transformers' embeddings and semantic search: RESULT.npz."""

import sys

import numpy as np
from sentence_transformers import SentenceTransformer, util

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
texts = ["A graphics card computes.", "The cat sleeps on the mat all day.", "It rains."]
corpus = model.encode(texts, convert_to_tensor=True)
(hits,) = util.semantic_search(model.encode("Wet weather", convert_to_tensor=True), corpus)
np.savez(sys.argv[1], embeddings=corpus.cpu(), order=[hit["corpus_id"] for hit in hits])
