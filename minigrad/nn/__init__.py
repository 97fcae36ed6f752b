"""Layers and losses. One row is one sample."""

from .layers import MLP, LeakyReLU, Linear, ReLU, Sequential, Sigmoid, Tanh
from .losses import bce, bce_with_logits, cross_entropy, mse
from .module import Module

__all__ = [
    "MLP",
    "LeakyReLU",
    "Linear",
    "Module",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Tanh",
    "bce",
    "bce_with_logits",
    "cross_entropy",
    "mse",
]
