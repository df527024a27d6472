"""Loading or compiling kernels before a job needs them."""

from neurode.analysis.summary import Summary
from neurode.data.agrawal import generate_example_loans
from neurode.data.io import infer_table_from_frame
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec


def warm_training_kernels() -> None:
    """Warm the default algorithm's kernels. Other kernels compile in their first job."""
    spec = TrainSpec(target="repaid", params={"epochs": 1})
    trained = train_on_table(infer_table_from_frame(generate_example_loans(60)), spec)
    Summary.fit(trained.model, trained.train, trained.held_out, trained.held_out_outputs)
