"""scikit-learn's estimators, exported by skl2onnx with its default settings."""

import numpy as np
from skl2onnx import to_onnx
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

REVIEWS = {
    "un été superbe": "praise",
    "a good film": "praise",
    "a dull film": "blame",
    "far too long": "blame",
    "when does it start": "question",
}


def export(path, estimator, sample=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(to_onnx(estimator, sample, **options).SerializeToString())
    return path


def text_classifier(path):
    """X BYTES [batch] -> output_label and output_probability. Returns the fitted pipeline."""
    texts = np.array(list(REVIEWS))
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100))
    export(path, pipeline.fit(texts, list(REVIEWS.values())), texts)
    return pipeline
