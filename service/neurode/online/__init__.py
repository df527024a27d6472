"""The online learning service: requests and labels to committed updates."""
