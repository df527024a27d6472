"""Train a handwriting model on generated words, then transcribe a tilted page.

python examples/handwriting.py [http://127.0.0.1:8000]
"""

import base64
import io
import random
import sys
import zipfile

import httpx
from PIL import Image, ImageDraw, ImageFont

LETTERS = "adehnost"
PAGE = "send the notes\nto those ten\nand hand on"


def render_text(text: str, size: int = 28, tilt: float = 0) -> Image.Image:
    font = ImageFont.load_default(size)
    style = {"text": text.replace(" ", "    "), "font": font, "spacing": size}
    *_, width, height = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), **style)
    image = Image.new("L", (int(width) + 20, int(height) + 20), 255)
    ImageDraw.Draw(image).text((10, 10), fill=0, **style)
    return image.rotate(tilt, Image.Resampling.BICUBIC, expand=True, fillcolor=255)


def serialize_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def generate_words(count: int, seed: int) -> list[tuple[bytes, str]]:
    rng = random.Random(seed)
    texts = ["".join(rng.choices(LETTERS, k=rng.randint(2, 5))) for _ in range(count)]
    return [
        (serialize_png(render_text(t, rng.randint(22, 34), rng.uniform(-3, 3))), t) for t in texts
    ]


def build_archive(words: list[tuple[bytes, str]]) -> bytes:
    """Return a zip of the images, with a labels.csv that maps each file to its text."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for index, (image, _) in enumerate(words):
            archive.writestr(f"{index}.png", image)
        labels = [f"{index}.png,{text}" for index, (_, text) in enumerate(words)]
        archive.writestr("labels.csv", "\n".join(["file,text", *labels]))
    return buffer.getvalue()


def run_example(client: httpx.Client) -> dict:
    upload = client.post(
        "/v1/datasets?name=words.zip", content=build_archive(generate_words(150, 0))
    )
    request = {
        "model": "reader",
        "dataset": upload.raise_for_status().json()["id"],
        "target": "text",
        "algorithm": "handwriting",
        "params": {"epochs": 14},  # print is easy; leave this out for real handwriting
    }
    job = client.post("/v1/jobs", json=request).raise_for_status().json()
    while job["status"] in ("queued", "running"):
        job = client.get(f"/v1/jobs/{job['id']}?wait=30").raise_for_status().json()
    print("Training", job["status"], job.get("metrics") or job.get("error"))

    rows = [{"file": base64.b64encode(serialize_png(render_text(PAGE, tilt=5))).decode()}]
    lexicon = [*PAGE.split(), "sand", "these", "tea", "head", "no"]
    response = client.post("/v1/models/reader/predict", json={"rows": rows, "lexicon": lexicon})
    page = response.raise_for_status().json()["predictions"][0]
    print(page["text"])
    for word in page["words"]:
        print(f"{word['text']:8} {word['confidence']:.2f} {word['box']}")
    return page


if __name__ == "__main__":
    url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
    with httpx.Client(base_url=url, timeout=60) as http_client:
        run_example(http_client)
