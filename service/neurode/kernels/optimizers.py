"""In-place optimizer steps on flat vectors. `gradient` is that of the loss."""

import numpy as np

from neurode.arrays import F32
from neurode.kernels.compile import inline, kernel


@kernel
def apply_momentum_step(
    weights: F32, gradient: F32, velocity: F32, learning_rate: float, momentum: float
) -> None:
    step_size, retention = np.float32(learning_rate), np.float32(momentum)
    for i in range(weights.size):
        velocity[i] = retention * velocity[i] - step_size * gradient[i]
        weights[i] += velocity[i]


@inline
def _compute_bias_correction(beta: float, step: int) -> float:
    return 1.0 if step * (1.0 - beta) > 20 else 1.0 - beta**step


@kernel
def apply_adam_step(
    weights: F32,
    gradient: F32,
    moment1: F32,
    moment2: F32,
    step: int,
    learning_rate: float,
    beta1: float,
    beta2: float,
    weight_decay: float,
) -> None:
    """Adam with decoupled weight decay (AdamW). `step` starts at 1."""
    correction = np.sqrt(_compute_bias_correction(beta2, step))
    step_size = np.float32(learning_rate * correction / _compute_bias_correction(beta1, step))
    epsilon = np.float32(1e-8 * correction)
    retention = np.float32(1.0 - learning_rate * weight_decay)
    rate1, rate2 = np.float32(1.0 - beta1), np.float32(1.0 - beta2)
    for i in range(weights.size):
        g = gradient[i]
        m = moment1[i] + rate1 * (g - moment1[i])
        v = moment2[i] + rate2 * (g * g - moment2[i])
        moment1[i], moment2[i] = m, v
        weights[i] = retention * weights[i] - step_size * m / (np.sqrt(v) + epsilon)
