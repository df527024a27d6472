"""Training and evaluating a model from a table and a `TrainSpec`. Nothing here uses a database."""
