"""Run every benchmark, or those that are named, each in a process of its own."""

import os
import subprocess
import sys

from benchmarks.common import create_parser

ON_GENERATED_DATA = [
    "serving",
    "latency",
    "large_requests",
    "learning",
    "jobs",
    "scaling",
    "features",
    "memory",
    "client",
    "files",
    "maps",
    "suggestions",
    "sample_weights",
]
ON_PUBLIC_DATA = [
    "accuracy",
    "accuracy_goals",
    "default_job",
    "streams",
    "online_safety",
    "classic",
    "sonar",
    "rules",
    "distillation",
    "analysis",
    "decisions",
    "missing_values",
    "leakage",
    "intervals",
    "reasons",
    "interoperability",
    "windows",
    "ordered",
    "road_log",
    "sequences",
    "signatures",
    "images",
    "handwriting",
]

parser = create_parser(__doc__)
parser.add_argument("names", nargs="*", help=", ".join(ON_GENERATED_DATA + ON_PUBLIC_DATA))
options = parser.parse_args()
environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
for name in options.names or ON_GENERATED_DATA + (ON_PUBLIC_DATA if options.data else []):
    data_option = ["--data", str(options.data)] if options.data else []
    subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}", *data_option], check=True, env=environment
    )
