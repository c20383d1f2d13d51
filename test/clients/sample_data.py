"""Saves the samples of scikit-learn's data sets that triton_client.py sends, with their labels: FILE."""

import sys

import numpy as np
from sklearn.datasets import load_digits, load_iris

iris = load_iris()
digits = load_digits()
np.savez(
    sys.argv[1],
    flowers=iris.data[::50].astype(np.float32),
    species=iris.target_names,
    images=digits.data[:200].astype(np.float32),
    digits=digits.target[:200],
)
