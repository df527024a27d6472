"""What training processes run."""
