"""Layers and losses. One row is one sample."""

from .embedding import Embedding, Flatten
from .layers import (
    ACTIVATIONS,
    MLP,
    LeakyReLU,
    Linear,
    ReLU,
    Sequential,
    Sigmoid,
    Tanh,
    activation_name,
)
from .losses import bce, bce_with_logits, cross_entropy, mse
from .module import Module
from .regularizers import BatchNorm1d, Dropout

__all__ = [
    "ACTIVATIONS",
    "MLP",
    "BatchNorm1d",
    "Dropout",
    "Embedding",
    "Flatten",
    "LeakyReLU",
    "Linear",
    "Module",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Tanh",
    "activation_name",
    "bce",
    "bce_with_logits",
    "cross_entropy",
    "mse",
]
