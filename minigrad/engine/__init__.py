"""The autograd engine. Read it in this order: op, ops, graph, value, functional."""

from .custom import define_op
from .functional import check_loss, grad, hessian, jacobian, value_and_grad
from .graph import gradients, history, overwritten, sweep
from .op import TABLE, Op
from .recording import no_grad
from .replay import replay
from .value import Value

__all__ = [
    "TABLE",
    "Op",
    "Value",
    "check_loss",
    "define_op",
    "grad",
    "gradients",
    "hessian",
    "history",
    "jacobian",
    "no_grad",
    "overwritten",
    "replay",
    "sweep",
    "value_and_grad",
]
