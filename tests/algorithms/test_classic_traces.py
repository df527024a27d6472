import numpy as np
import pytest

from neurode.data.binding import bind_table
from neurode.data.io import infer_table_from_frame
from neurode.training.plan import make_plan
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec
from tests.algorithms.worked import EXAMPLES, make_example_frame, make_example_request

parametrize_examples = pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)


def assert_weights(model, expected):
    np.testing.assert_allclose(
        model.export_weights()["weights"], np.atleast_2d(expected), atol=1e-12
    )


@parametrize_examples
def test_the_epoch_kernel_follows_each_step(example):
    table = infer_table_from_frame(make_example_frame(example))
    plan = make_plan(table, TrainSpec(**make_example_request(example)))
    trainer = plan.algorithm.create_trainer(plan.data, plan.params)
    for step, expected in enumerate(example["weights_after_each_step"]):
        trainer.train_on_rows(np.array([step % len(example["inputs"])]))
        expected = np.atleast_2d(expected)
        np.testing.assert_allclose(trainer.weights[:, : expected.shape[1]], expected, atol=1e-12)


@parametrize_examples
def test_online_learning_follows_each_step(example):
    table = infer_table_from_frame(make_example_frame(example))
    model = train_on_table(table, TrainSpec(**make_example_request(example, epochs=0))).model
    assert_weights(model, example["params"]["initial_weights"])
    rows = bind_table(model.schema, table, targets=True)
    for step, expected in enumerate(example["weights_after_each_step"]):
        model.learn(rows.take(np.array([step % len(rows)])))
        assert_weights(model, expected)


@parametrize_examples
def test_a_job_reports_each_cycle(example):
    table = infer_table_from_frame(make_example_frame(example))
    for epochs in range(1, example["params"]["epochs"] + 1):
        result = train_on_table(table, TrainSpec(**make_example_request(example, epochs=epochs)))
        steps = epochs * len(example["inputs"])
        assert result.metrics["steps"] == steps
        assert_weights(result.model, example["weights_after_each_step"][steps - 1])
        if errors := example["cycle_errors"]:
            assert result.metrics["cycle_error"] == pytest.approx(errors[epochs - 1], abs=1e-12)


@pytest.mark.parametrize("name", ["SDPTA", "RDPTA", "AND"])
def test_a_perceptron_stops_after_its_first_error_free_cycle(name):
    example = EXAMPLES[name]
    request = make_example_request(example, epochs=100, pocket=True)
    result = train_on_table(
        infer_table_from_frame(make_example_frame(example)), TrainSpec(**request)
    )
    assert (result.stop_reason, result.notes) == ("converged", [])
    assert result.metrics["steps"] == len(example["weights_after_each_step"])
    assert_weights(result.model, example["weights_after_each_step"][-1])
