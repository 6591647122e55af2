"""Keras 3 on its PyTorch backend: `fit`, `evaluate` and `predict` on digits: RESULT.npz."""

import sys

import keras
import numpy as np
from keras import layers
from sklearn.datasets import load_digits

digits = load_digits()
images, labels = digits.images[:128, ..., None].astype("f4") / 16, digits.target[:128]
model = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        layers.Conv2D(8, 3, padding="same", use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.MaxPooling2D(),
        layers.SeparableConv2D(8, 3, activation="gelu"),
        layers.Flatten(),
        layers.Dense(10, activation="softmax"),
    ]
)
random = np.random.default_rng(0)  # Each device draws other numbers from a seed.
model.set_weights(
    [random.normal(0, 0.3, w.shape) if w.ndim > 1 else w for w in model.get_weights()]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(images, labels, batch_size=32, epochs=2, shuffle=False, verbose=0).history
model.save("model.keras")
loaded = keras.saving.load_model("model.keras")
scores = loaded.evaluate(images, labels, verbose=0)
np.savez(sys.argv[1], **history, scores=scores, classes=loaded.predict(images, verbose=0))
