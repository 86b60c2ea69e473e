"""The networks, their training and their export. Only this module needs TensorFlow."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from detectors.deepware.windows import chunks
from detectors.errors import DataError

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
try:
    import tensorflow as tf
except ImportError as error:
    raise DataError(
        "Training deepware needs TensorFlow, which can't be imported. Run `scripts/setup`, or "
        "`pip install tensorflow-cpu`. Scoring with a trained model works without it."
    ) from error

log = logging.getLogger(__name__)
keras, layers = tf.keras, tf.keras.layers
for chatty in ("tensorflow", "absl"):
    logging.getLogger(chatty).setLevel(logging.ERROR)
# One thread gives the same model on any number of cores, and networks this small gain little from more.
with suppress(RuntimeError):  # The caller has already started TensorFlow.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)

QUANTILES = 32
FINEST = 1e-4
"""Pixels that are closer than this count as tied."""
RAMPS = 8
REPORT_EVERY = 2000


class Network:
    """A function of tensors whose inputs have this shape."""

    def __init__(self, function: Callable[[Any], Any], shape: tuple[int, ...]) -> None:
        self._function, self._shape = tf.function(function, autograph=False), shape

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """In 32-bit floats, as before export."""
        traced = self._function.get_concrete_function(tf.TensorSpec((None, *self._shape)))
        return np.concatenate([traced(tf.constant(part)).numpy() for part in chunks(inputs)])

    def export(self) -> bytes:
        """A LiteRT model for one input, with 8-bit weights."""
        from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

        # The converter's own way in for Keras models prints to standard output.
        traced = self._function.get_concrete_function(tf.TensorSpec((1, *self._shape)))
        frozen = convert_variables_to_constants_v2(traced)
        converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        return bytes(converter.convert())


def paper_network(shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Figure 2 of the paper, and its optimiser. The output is the log-odds of its two-way softmax."""
    image = keras.Input(shape)
    x = layers.Reshape((*shape, 1))(image)
    for filters, strides, pooled in ((32, (2, 1), False), (32, 1, True), (64, 1, False), (64, 1, True)):
        x = _normalised(layers.Conv2D(filters, 3, strides, "same", use_bias=False)(x))
        if pooled:
            x = layers.AveragePooling2D([min(2, size) for size in x.shape[1:3]])(x)
    x = layers.Dropout(0.2)(layers.Dense(100, activation="relu")(layers.Flatten()(x)))
    classes = layers.Dense(2)(x)
    return keras.Model(image, classes[:, 1:] - classes[:, :1]), keras.optimizers.Adam(1e-3)


def tuned_network(shape: tuple[int, ...], steps: int) -> tuple[Any, Any]:
    """Each pixel, from -1 to 1, is spread over a ramp for each band, so that a narrow band can matter."""
    image = keras.Input(shape)
    x = layers.GaussianNoise(0.08)(layers.Flatten()(image))
    x = layers.Concatenate()([x * RAMPS - middle for middle in range(1 - RAMPS, RAMPS, 2)])
    x = keras.ops.clip(x, -1, 1)
    x = _normalised(layers.Dense(96, use_bias=False, kernel_regularizer=keras.regularizers.L1(4e-5))(x))
    x = _normalised(layers.Dense(96, use_bias=False)(x))
    rate = keras.optimizers.schedules.CosineDecay(
        2e-4, 0.9 * steps, warmup_target=4e-3, warmup_steps=steps / 10
    )
    return keras.Model(image, layers.Dense(1)(x)), keras.optimizers.AdamW(rate, weight_decay=0.1)


def quantile_scaling(images: np.ndarray) -> Callable[[Any], Any]:
    """Each pixel becomes its quantile among these images.

    Counts span orders of magnitude and bunch on narrow plateaus, so quantiles spend the resolution where
    the readings are. As a mean of ramps it exports with the network, and runs sooner than a search would.
    """
    knots = np.quantile(images[:: len(images) // 20_000 + 1], np.linspace(0, 1, QUANTILES + 1), axis=0)
    middles = ((knots[1:] + knots[:-1]) / 2).astype(np.float32)
    varies = knots[-1] - knots[0] > FINEST
    slopes = (2 * varies / np.diff(knots, axis=0).clip(FINEST)).astype(np.float32)
    return lambda x: tf.reduce_mean(tf.clip_by_value((x[:, None] - middles) * slopes, -1.0, 1.0), axis=1)


def train_classifier(
    recipe: str, images: np.ndarray, positive: np.ndarray, weights: np.ndarray, batches: np.ndarray, seed: int
) -> Network:
    """`batches` holds, for each step, the positions of its images."""
    _start(seed)
    shape = images.shape[1:]
    model, optimiser = paper_network(shape) if recipe == "paper" else tuned_network(shape, len(batches))
    scale = (lambda images: images) if recipe == "paper" else quantile_scaling(images)

    def loss(images: Any, positive: Any, weights: Any) -> Any:
        log_odds = model(images, training=True)[:, 0]
        errors = weights * tf.nn.sigmoid_cross_entropy_with_logits(positive, log_odds)
        return tf.reduce_mean(errors) + sum(model.losses)

    _descend(model, optimiser, loss, [Network(scale, shape)(images), positive, weights], batches)
    return Network(lambda images: model(scale(images)), shape)


def train_autoencoder(sequences: np.ndarray, batches: np.ndarray, seed: int) -> Network:
    """RATAFIA's LSTM encoder and decoder."""
    _start(seed)
    _, length, width = sequences.shape
    given = keras.Input((length, width))
    code = layers.RepeatVector(length)(layers.LSTM(32)(given))
    model = keras.Model(given, layers.Dense(width)(layers.LSTM(32, return_sequences=True)(code)))

    def loss(batch: Any) -> Any:
        return tf.reduce_mean(tf.square(model(batch, training=True) - batch))

    _descend(model, keras.optimizers.Adam(3e-3), loss, [sequences], batches)
    return Network(lambda batch: model(batch), (length, width))


def _normalised(x: Any) -> Any:
    # With the usual momentum of 0.99, short training ends before the statistics have settled.
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))


def _start(seed: int) -> None:
    keras.backend.clear_session(free_memory=False)  # Layer names end up in the exported bytes.
    keras.utils.set_random_seed(seed)


def _descend(model: Any, optimiser: Any, loss: Any, columns: list[np.ndarray], batches: np.ndarray) -> None:
    optimiser.build(model.trainable_variables)

    @tf.function(autograph=False)
    def step(*batch: Any) -> Any:
        with tf.GradientTape() as tape:
            value = loss(*batch)
        optimiser.apply(tape.gradient(value, model.trainable_variables))
        return value

    columns = [column.astype(np.float32, copy=False) for column in columns]
    traced = step.get_concrete_function(*(tf.constant(column[batches[0]]) for column in columns))
    for done, batch in enumerate(batches, 1):
        value = traced(*(tf.constant(column[batch]) for column in columns))
        if done % REPORT_EVERY == 0:
            log.info("deepware: step %d of %d, loss %.3f", done, len(batches), value)
