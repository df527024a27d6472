import base64

import pytest
from PIL import Image, ImageOps

from examples import handwriting, steering
from examples.handwriting import render_text, serialize_png


def build_row(image):
    return {"file": base64.b64encode(image).decode()}


@pytest.fixture(scope="module")
def page(api):
    return handwriting.run_example(api)


def test_the_handwriting_example_reads_its_page(page):
    assert page["text"] == handwriting.PAGE
    assert len(page["words"]) == 9


def test_a_handwriting_model_accepts_a_multipart_file(api, page):
    files = {"file": ("word.png", serialize_png(render_text("shot")), "image/png")}
    response = api.post("/v1/models/reader/predict", files=files)
    assert response.json()["predictions"][0]["text"] == "shot"


def test_a_handwriting_model_returns_its_stages(api, page):
    request = {"rows": [build_row(serialize_png(render_text("shot")))], "stages": True}
    prediction = api.post("/v1/models/reader/predict", json=request).json()["predictions"][0]
    assert base64.b64decode(prediction["words"][0]["stages"]["size"]).startswith(b"\x89PNG")


def test_handwriting_weights_can_be_downloaded(api, page):
    assert "convolution1.filters" in api.get("/v1/models/reader/versions/1/weights").text


@pytest.mark.parametrize(
    "data", [b"not an image", serialize_png(render_text("shot"))[:-60]], ids=["text", "truncated"]
)
def test_an_invalid_image_is_rejected(api, page, data):
    assert (
        api.post("/v1/models/reader/predict", json={"rows": [build_row(data)]}).status_code == 422
    )


def test_the_steering_example_stays_on_the_road(api):
    offsets = steering.run_example(api)
    assert len(offsets) == 300
    assert max(offsets) < steering.HALF_WIDTH / 2
    assert len(steering.simulate_drive(lambda frame: 0.0, metres=300, seed=1)) < 300


def test_a_character_model_reads_both_polarities(api, name):
    def draw_character(letter, size):
        image = Image.new("L", (50, 60), 255)
        image.paste(render_text(letter, size))
        return image

    images = [(serialize_png(draw_character(c, size)), c) for c in "HOX" for size in range(28, 42)]
    upload = api.post("/v1/datasets?name=letters.zip", content=handwriting.build_archive(images))
    request = {"model": name, "dataset": upload.json()["id"], "target": "text"}
    job = api.post("/v1/jobs", json=request | {"params": {"hidden": [16]}}).json()
    assert api.get(f"/v1/jobs/{job['id']}?wait=120").json()["status"] == "succeeded"
    rows = [
        build_row(serialize_png(ImageOps.invert(draw_character(letter, 35)))) for letter in "HOX"
    ]
    predictions = api.post(f"/v1/models/{name}/predict", json={"rows": rows}).json()["predictions"]
    assert [prediction["label"] for prediction in predictions] == list("HOX")
