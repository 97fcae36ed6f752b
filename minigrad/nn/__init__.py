"""Layers and losses. One row is one sample."""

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

__all__ = [
    "ACTIVATIONS",
    "MLP",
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
