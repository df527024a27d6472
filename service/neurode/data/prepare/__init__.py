"""A job's `prepare`: SQL expressions over one row, and the time alignment of a log's rows."""
