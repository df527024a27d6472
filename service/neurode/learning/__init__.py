"""The online update as a pure function: replay buffer, update guard, tracking and metrics."""
