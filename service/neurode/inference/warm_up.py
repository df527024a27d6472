"""Compiles or loads kernels before the first request."""

from neurode.algorithms import registry
from neurode.analysis import summary
from neurode.data.json_chunks import warm_up_json_kernels
from neurode.data.row_decoder import warm_up_decoder


def warm_up_inference() -> None:
    warm_up_json_kernels()
    warm_up_decoder()
    summary.compile_kernels()
    for algorithm in registry.list_algorithms():
        algorithm.warm_up()


def warm_up_online_learning() -> None:
    for algorithm in registry.list_algorithms():
        algorithm.warm_up_learning()
