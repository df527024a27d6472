"""Traffic counts and the prediction log."""
