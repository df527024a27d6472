import base64
import json

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from examples.handwriting import PAGE, generate_words, render_text, serialize_png
from neurode.algorithms.base import PredictOptions, TrainingData
from neurode.algorithms.handwriting import ALGORITHM
from neurode.algorithms.handwriting.decoding import compute_error_rates
from neurode.algorithms.handwriting.network import SHORTCUT_WEIGHT, Network
from neurode.algorithms.registry import load_model, save_model
from neurode.data.batch import Batch
from neurode.data.images import decode_grayscale, encode_png
from neurode.data.schema import Feature, Schema
from neurode.data.table import Table
from neurode.errors import InvalidInput
from neurode.state import pack_state, unpack_state
from neurode.training.plan import make_plan
from neurode.training.spec import TrainSpec
from tests.algorithms.problems import generate_cases

SCHEMA = Schema(features=[Feature(name="file", type="image")], task="transcription", targets=["t"])
BLANK = serialize_png(Image.new("L", (80, 40), 255))


def make_batch(words):
    images, texts = map(list, zip(*words, strict=True))
    return Batch(np.empty((len(words), 0)), images=images, texts=texts)


def make_trainer(words, validation=None, parent=None, **params):
    data = TrainingData(
        SCHEMA, make_batch(words), validation and make_batch(validation), parent=parent
    )
    return ALGORITHM.create_trainer(data, ALGORITHM.params(**params))


def run_trainer(trainer):
    while not trainer.is_finished:
        trainer.run_epoch()
    return trainer.get_result()


def transcribe(model, image, **options):
    data = image if isinstance(image, bytes) else serialize_png(image)
    return model.predict(make_batch([(data, "")]), PredictOptions(**options))[0]


@pytest.fixture(scope="module")
def model():
    return run_trainer(
        make_trainer(generate_words(150, 0), generate_words(20, 1), epochs=14, units=32)
    ).model


@pytest.fixture(scope="module")
def segmenting(model):
    trainer = make_trainer(generate_words(100, 0), parent=model, reader="segmenting", epochs=8)
    return run_trainer(trainer).model


@pytest.mark.parametrize("gated", [True, False])
def test_the_networks_gradient_matches_finite_differences(gated):
    rng, network = np.random.default_rng(0), Network(4, 5, gated, bidirectional=gated)
    weights = network.initialize_weights(rng)
    images = [rng.random((columns, 32), np.float32) for columns in (16, 24)]
    texts = [np.array([1, 2]), np.array([3, 3, 1])]

    def compute_loss(vector):
        gradient = np.zeros_like(vector)
        tensors = network.get_tensors(vector.copy()), network.get_tensors(gradient)
        main, shortcut = network.compute_loss_and_gradient(
            *tensors, images, texts, 0.2, np.random.default_rng(1)
        )
        return main + SHORTCUT_WEIGHT * shortcut, gradient

    for name, gradient in network.get_tensors(compute_loss(weights)[1]).items():
        if not name.endswith("statistics"):
            step = np.zeros_like(weights)
            network.get_tensors(step)[name][:] = 1e-3 * gradient / np.linalg.norm(gradient)
            numerical = (compute_loss(weights + step)[0] - compute_loss(weights - step)[0]) / 2e-3
            assert numerical == pytest.approx(np.linalg.norm(gradient), rel=0.03), name


def test_recognition_generalizes_to_unseen_words(model):
    assert model.evaluate(make_batch(generate_words(40, 2)))["character_error"] < 0.05


@pytest.mark.parametrize("tilt", [-10, 0, 5])
def test_a_skewed_page_is_transcribed_in_reading_order(model, tilt):
    prediction = transcribe(model, render_text(PAGE, tilt=tilt), lexicon=PAGE.split())
    assert prediction["text"] == PAGE
    assert [word["line"] for word in prediction["words"]] == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_ruled_paper_does_not_join_the_words(model):
    page = render_text(PAGE)
    has_ink = (np.asarray(page) < 128).any(axis=1)
    for y in np.flatnonzero(has_ink[:-1] & ~has_ink[1:]):
        ImageDraw.Draw(page).line([0, y, page.width, y], 60, 2)
    skewed = page.rotate(3, Image.Resampling.BICUBIC, expand=True, fillcolor=255)
    assert transcribe(model, skewed, lexicon=PAGE.split())["text"] == PAGE


def add_shadow(image):
    grey = np.asarray(image) / 255 * np.linspace(0.4, 1, image.width)
    return encode_png(grey + np.random.default_rng(0).normal(0, 0.02, grey.shape))


def test_a_target_parsed_as_decimals_is_rejected():
    table = next(case.table for case in generate_cases() if case.algorithm.reads == "image")
    amounts = Table(table.frame.with_columns(text=1.5), table.columns)
    with pytest.raises(InvalidInput, match="types=text:category"):
        make_plan(amounts, TrainSpec(algorithm="handwriting", target="text"))


def add_underline(image):
    ImageDraw.Draw(image).line([0, image.height - 3, image.width, image.height - 3], 0)
    return image


DISTORTIONS = {
    "light on dark": ImageOps.invert,
    "faint": lambda image: image.point(lambda value: 215 + value * 40 // 255),
    "in shadow": add_shadow,
    "underlined": add_underline,
    "cropped": lambda image: image.crop(ImageOps.invert(image).getbbox()),
    "slanted": lambda image: image.transform(image.size, 0, (1, 0.4, -9, 0, 1, 0), 2, 1, 255),
    "large": lambda image: image.resize((image.width * 8, image.height * 8)),
}


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_recognition_is_robust_to_capture_conditions(model, distortion):
    assert transcribe(model, DISTORTIONS[distortion](render_text("hosted")))["text"] == "hosted"


@pytest.mark.parametrize("size", [(400, 300), (9000, 400)])
def test_bounding_boxes_use_original_image_coordinates(model, size):
    page = Image.new("L", size, 255)
    page.paste(render_text("hand", 50), (size[0] - 200, 120))
    left, top, right, bottom = ImageOps.invert(page).getbbox()
    box = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    assert [word["box"] for word in transcribe(model, page)["words"]] == [pytest.approx(box, abs=3)]


def test_a_gap_inside_a_lexicon_word_does_not_split_it(model):
    image = Image.new("L", (160, 50), 255)
    image.paste(render_text("sh"), (0, 0))
    image.paste(render_text("ade").crop((10, 0, 60, 45)), (49, 0))
    assert transcribe(model, image, lexicon=["shade", "ten"])["text"] == "shade"
    assert transcribe(model, image, lexicon=["sh", "ade"])["text"] == "sh ade"


def test_a_lexicon_may_contain_phrases_and_unknown_characters(model):
    lexicon = ["the end", "hándstand", "x" * 500, "tea"]
    assert transcribe(model, render_text("the end"), lexicon=lexicon)["text"] == "the end"
    assert transcribe(model, render_text("handstand"), lexicon=lexicon)["text"] == "hándstand"


def test_a_word_outside_the_lexicon_gets_low_confidence(model):
    assert transcribe(model, render_text("hosted"), lexicon=["hosted", "ant"])["confidence"] > 0.9
    assert transcribe(model, render_text("hosted"), lexicon=["ant"])["confidence"] < 0.1


def test_an_empty_lexicon_is_rejected(model):
    with pytest.raises(InvalidInput, match="no words"):
        transcribe(model, BLANK, lexicon=[" "])


def test_a_blank_image_gives_empty_text(model):
    noisy = encode_png(np.random.default_rng(0).normal(0.8, 0.03, (60, 200)))
    for image in BLANK, noisy, Image.new("L", (1, 1)):
        assert transcribe(model, image) == {"text": "", "confidence": 0, "words": []}


@pytest.mark.parametrize("shape", [(1, 300), (300, 1), (3, 3), (7, 900), (90, 90)])
@pytest.mark.parametrize("density", [0.02, 0.3])
def test_any_image_gets_a_finite_prediction(segmenting, shape, density):
    speckle = np.random.default_rng(0).random(shape) > density
    prediction = transcribe(segmenting, encode_png(speckle.astype(np.float32)), stages=True)
    assert 0 <= json.loads(json.dumps(prediction, allow_nan=False))["confidence"] <= 1


def test_stages_are_images(model):
    image = render_text("dash", tilt=4)
    prediction = transcribe(model, image, stages=True)
    images = prediction["stages"] | prediction["words"][0]["stages"]
    shapes = {name: decode_grayscale(base64.b64decode(data)).shape for name, data in images.items()}
    assert list(shapes) == ["binary", "words", "slope", "slant", "size"]
    assert shapes["binary"] == image.size[::-1]
    assert shapes["size"][0] == 32


def test_the_segmenting_reader_learns_from_transcriptions_alone(segmenting):
    metrics = segmenting.evaluate(make_batch(generate_words(40, 2)))
    assert metrics["character_error"] < 0.25
    assert metrics["cuts"]["false_removed"] > 0.8 * metrics["cuts"]["false"] > 0
    assert metrics["cuts"]["true_kept"] > 0.8 * metrics["cuts"]["true"] > 0


def test_a_stored_model_gives_the_same_predictions(model, segmenting):
    for original in model, segmenting:
        loaded = load_model(unpack_state(pack_state(save_model(original))))
        assert transcribe(loaded, render_text(PAGE)) == transcribe(original, render_text(PAGE))


def test_training_resumes_exactly_after_every_epoch():
    def make_small_trainer():
        words = generate_words(9, 0)
        return make_trainer(words[:6], words[6:], reader="segmenting", epochs=4, units=4)

    resumed = make_small_trainer()
    while not resumed.is_finished:
        resumed.run_epoch()
        state, resumed = unpack_state(pack_state(resumed.get_state())), make_small_trainer()
        resumed.restore_state(state)
    assert pack_state(resumed.get_result().model.get_state()) == pack_state(
        run_trainer(make_small_trainer()).model.get_state()
    )


def test_warm_start_extends_the_alphabet_and_keeps_the_weights(model):
    child = run_trainer(
        make_trainer(
            [(serialize_png(render_text("zone")), "zone")], parent=model, epochs=1, cell="gated"
        )
    )
    assert child.report["alphabet"] == "adehnostz"
    assert transcribe(child.model, render_text("hosted"))["text"] == "hosted"
    with pytest.raises(InvalidInput, match=r"'units' must be 32.*got 7"):
        make_trainer(generate_words(1, 0), parent=model, units=7)


def test_a_model_keeps_only_ngrams_that_three_texts_share():
    texts = ["hosted", "hostel", "hosts", "anna", "anna", "anna", "0000000000"]
    model = run_trainer(
        make_trainer(
            [(serialize_png(render_text(text)), text) for text in texts], epochs=1, units=4
        )
    ).model
    stored = dict(model.get_state()["runs"] + model.get_state()["short_runs"])
    assert "\nhost" in stored
    assert all(ngram.strip() in "host" for ngram in stored)


def test_unusable_training_rows_are_counted():
    unusable = [
        (BLANK, "a"),
        (serialize_png(render_text(PAGE)), PAGE),
        (serialize_png(render_text("a")), " "),
    ]
    result = run_trainer(
        make_trainer(generate_words(3, 0) + unusable, generate_words(3, 1), epochs=1)
    )
    assert "3 of the training rows were skipped" in result.notes[0]
    assert "character error rate" in result.notes[1]
    with pytest.raises(InvalidInput, match="one word or one line"):
        make_trainer(unusable)


def test_error_rates_count_edits():
    rates = compute_error_rates(["kitten", "a b"], ["sitting", "a b"])
    assert rates == {"character_error": 3 / 10, "word_error": 1 / 3}
