"""The Python client. It imports neither the server nor any numerical library."""

from neurode.client.client import Client
from neurode.client.errors import JobFailed, PartlyLearned, Unreachable
from neurode.client.responses import Dataset, Job, Key, Learned, Model, Version
from neurode.errors import NeurodeError

__all__ = [
    "Client",
    "Dataset",
    "Job",
    "JobFailed",
    "Key",
    "Learned",
    "Model",
    "NeurodeError",
    "PartlyLearned",
    "Unreachable",
    "Version",
]
