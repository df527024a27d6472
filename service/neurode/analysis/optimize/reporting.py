"""A solved map, as the parts of an `OptimizeResult`."""

from functools import cached_property

import numpy as np

from neurode.analysis.optimize.criteria import build_weights
from neurode.analysis.optimize.map_problem import MapProblem
from neurode.analysis.optimize.results import (
    CycleResult,
    Fill,
    FrontSolution,
    OptimizeResult,
    Reason,
    Solution,
    name_values,
)
from neurode.analysis.optimize.schemas import OptimizeRequest, Point
from neurode.arrays import F64


class MapReport:
    def __init__(self, request: OptimizeRequest, problem: MapProblem, values: F64) -> None:
        """`values` is the filled map. It has NaN only if no point is solved."""
        self._request, self._problem, self.values = request, problem, values
        self._columns, self._weights = problem.search.responses, problem.cycle.weights
        self._is_complete = not np.isnan(values).any()

    @cached_property
    def responses(self) -> F64:
        return self._problem.compute_responses(self.values)

    @cached_property
    def _outputs(self) -> F64:
        return self._columns.compute_outputs(self._problem.build_inputs(self.values))

    @cached_property
    def _objectives(self) -> F64:
        assert self._request.objective is not None
        objectives = self._problem.search.criteria.compute_objective(self.responses)
        return self._request.objective.sign * objectives

    def build_result(
        self, points: list[Point], reasons: dict[int, Reason], notes: list[str]
    ) -> OptimizeResult:
        names, problem = [*self._request.bounds], self._problem
        solutions = [self._build_solution(i, each, reasons.get(i)) for i, each in enumerate(points)]
        for name, excess in zip(names, problem.compute_step_excess(self.values).T, strict=True):
            pairs = problem.pairs[excess > 0]
            for index in np.unique(pairs).tolist():
                solutions[index].exceeds_max_step.append(name)
            if len(pairs):
                largest = np.abs(np.diff(self.values[pairs, names.index(name)])).max()
                notes.append(
                    f"'{name}' exceeds 'max_step' between {len(pairs):,} pairs of points, with a "
                    f"step of up to {largest:.4g}, because the limits or the base map allow no "
                    "smoother map. Those points have 'exceeds_max_step'."
                )
        return OptimizeResult(
            settings=names,
            outputs=self._columns.output_names,
            feasible=len(points) - len(reasons),
            points=solutions,
            confidence=self._columns.confidence,
            notes=notes,
        )

    def _build_solution(self, index: int, point: Point, reason: Reason | None) -> Solution:
        names, output_names = [*self._request.bounds], self._columns.output_names
        outputs = name_values(output_names, self._outputs[index]) if self._is_complete else {}
        if reason is not None:
            filled = {n: Fill(value=value, source="prediction") for n, value in outputs.items()}
            filled |= self._problem.filler.describe_point(index, names, self.values)
            return Solution(point=point, feasible=False, reason=reason, filled=filled or None)
        return Solution(
            point=point,
            feasible=True,
            settings=name_values(names, self.values[index]),
            outputs=outputs,
            intervals=self._columns.get_intervals(self.responses[index]),
            objective=self._objectives[index],
        )

    def build_cycle_result(self, reason: Reason | None) -> CycleResult:
        result = CycleResult(feasible=reason is None, reason=reason)
        if self._is_complete:
            result.objective = float(self._weights @ self._objectives)
            result.outputs = name_values(self._columns.output_names, self._weights @ self._outputs)
            cycle, means = self._problem.cycle, self._weights @ self.responses
            names = [limit.output for limit in cycle.limits if self._columns.confidence]
            result.intervals = {
                name: (cycle.build_interval_coefficients(self._columns, name) @ means).tolist()
                for name in names
            } or None
        return result

    def build_front_solution(self) -> FrontSolution:
        pareto = self._request.pareto
        assert pareto is not None
        weights = pareto.sign * build_weights(self._columns, pareto)
        return FrontSolution(
            objective=self._weights @ self._objectives,
            pareto_objective=self._weights @ self.responses @ weights,
            outputs=name_values(self._columns.output_names, self._weights @ self._outputs),
            settings=[name_values([*self._request.bounds], row) for row in self.values],
        )
