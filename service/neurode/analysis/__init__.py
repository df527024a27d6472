"""Model analysis: explanations, drift, intervals, policies, input optimization and export."""
