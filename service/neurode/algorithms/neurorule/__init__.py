"""NeuroRule: train small networks, prune them, and extract rules from them."""

from neurode.algorithms.base import Algorithm
from neurode.algorithms.neurorule.model import RuleModel, compile_kernels
from neurode.algorithms.neurorule.trainer import NeuroRuleParams, NeuroRuleTrainer

ALGORITHM = Algorithm(
    name="neurorule",
    summary="A few readable rules for classes, extracted from pruned networks.",
    params=NeuroRuleParams,
    tasks=("classification",),
    capabilities=frozenset({"rules", "explain"}),
    create_trainer=NeuroRuleTrainer,
    load_model=RuleModel.load,
    warm_up=compile_kernels,
)
