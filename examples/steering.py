"""Train a 960-4-30 network on generated road images, then drive on an unseen road.

python examples/steering.py [http://127.0.0.1:8000]
"""

import base64
import io
import sys
import zipfile
from collections.abc import Callable

import httpx
import numpy as np
from PIL import Image

HALF_WIDTH = 2.0  # of the road, in metres
LOOK_AHEAD = 8.0
MAX_CURVATURE = 0.1  # at full steering lock, in 1/m
SETTINGS = {
    "target": "steering",
    "grid": [32, 30],
    "params": {"hidden": [4], "output_coding": "hill"},
}


def compute_road_centre(distance, offset: float, heading: float, curvature: float):
    """Return the road centre's lateral position relative to the car, `distance` metres ahead."""
    return curvature * distance**2 / 2 - heading * distance - offset


def render_frame(
    offset: float, heading: float, curvature: float, rng: np.random.Generator
) -> bytes:
    """Return a 64 by 60 PNG of the road ahead, with random brightness and noise."""
    distance = 1 / np.linspace(1 / 30, 1 / 3, 50)[:, None]
    lateral = distance * np.linspace(-1, 1, 64)
    from_centre = np.abs(lateral - compute_road_centre(distance, offset, heading, curvature))
    ground = np.where(from_centre < HALF_WIDTH, 0.25, 0.6) + 0.5 * (from_centre < 0.1)
    scene = np.vstack([np.full((10, 64), 0.85), ground]) * rng.uniform(0.7, 1.15)
    grey = np.clip(scene + rng.normal(0, 0.06, scene.shape), 0, 1)
    buffer = io.BytesIO()
    Image.fromarray((255 * grey).astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def build_archive(frame_count: int, seed: int) -> bytes:
    """Includes off-centre poses, so that the network learns to recover from steering errors."""
    rng, buffer, labels = np.random.default_rng(seed), io.BytesIO(), ["file,steering"]
    with zipfile.ZipFile(buffer, "w") as archive:
        for index in range(frame_count):
            pose = rng.uniform(-1, 1, 3) * [1.5, 0.2, 0.04]
            target_curvature = 2 * compute_road_centre(LOOK_AHEAD, *pose) / LOOK_AHEAD**2
            archive.writestr(f"{index}.png", render_frame(*pose, rng))
            labels.append(f"{index}.png,{np.clip(target_curvature / MAX_CURVATURE, -1, 1):.4f}")
        archive.writestr("labels.csv", "\n".join(labels))
    return buffer.getvalue()


def simulate_drive(steer: Callable[[bytes], float], metres: int, seed: int) -> list[float]:
    """Return the lateral offset after each metre, until `metres` or the car leaves the road."""
    rng = np.random.default_rng(seed)
    wavelengths, phases = rng.uniform(60, 200, 3), rng.uniform(0, 2 * np.pi, 3)
    offset, heading, offsets = 0.0, 0.0, []
    while len(offsets) < metres and abs(offset) < HALF_WIDTH:
        curvature = 0.013 * np.sin(2 * np.pi * len(offsets) / wavelengths + phases).sum()
        heading += MAX_CURVATURE * steer(render_frame(offset, heading, curvature, rng)) - curvature
        offset += np.sin(heading)
        offsets.append(float(abs(offset)))
    return offsets


def run_example(client: httpx.Client) -> list[float]:
    upload = client.post("/v1/datasets?name=roads.zip", content=build_archive(600, seed=0))
    request = {"model": "driver", "dataset": upload.raise_for_status().json()["id"], **SETTINGS}
    job = client.post("/v1/jobs", json=request).raise_for_status().json()
    while job["status"] in ("queued", "running"):
        job = client.get(f"/v1/jobs/{job['id']}?wait=30").raise_for_status().json()
    print("Training", job["status"], job.get("error") or "")

    def steer(frame: bytes) -> float:
        rows = [{"file": base64.b64encode(frame).decode()}]
        response = client.post("/v1/models/driver/predict", json={"rows": rows})
        return response.raise_for_status().json()["predictions"][0]["values"]["steering"]

    offsets = simulate_drive(steer, metres=300, seed=1)
    print(f"Drove {len(offsets)} m, at most {max(offsets):.2f} m from the centre of the road.")
    return offsets


if __name__ == "__main__":
    url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
    with httpx.Client(base_url=url, timeout=60) as http_client:
        run_example(http_client)
