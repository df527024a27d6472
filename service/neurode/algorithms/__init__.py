"""One module or package for each algorithm, behind the interfaces in `base`."""
