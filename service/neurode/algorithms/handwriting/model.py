"""The handwriting model: from an image file to text, confidence and bounding boxes."""

import base64
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Any

import numpy as np

from neurode.algorithms import validation
from neurode.algorithms.base import Model, Prediction, PredictOptions
from neurode.algorithms.handwriting import decoding
from neurode.algorithms.handwriting.character_segmentation import Segmenter, label_cuts
from neurode.algorithms.handwriting.layout import Page, analyze_layout
from neurode.algorithms.handwriting.network import Network
from neurode.algorithms.handwriting.word_segmentation import DetectedWord, detect_words
from neurode.algorithms.handwriting.words import HEIGHT, estimate_transform, resample_word
from neurode.arrays import F32, F64, Floats, Ints
from neurode.data.batch import Batch
from neurode.data.images import encode_png
from neurode.data.schema import Schema
from neurode.limits import check_limit
from neurode.state import State, load_fields


@dataclass
class HandwritingModel(Model):
    algorithm = "handwriting"

    schema: Schema
    network: Annotated[Network, "network"]
    weights: Annotated[F32, "vector"]
    language_model: decoding.LanguageModel
    lm_weight: Annotated[float, "spelling_weight"]
    word_gap: Annotated[float, "word_gap"]
    segmenter: Annotated[Segmenter | None, "segmenter"] = None
    """If set, it replaces `network` for recognition, and `network` only aligns transcriptions."""

    def __post_init__(self) -> None:
        self._tensors = self.network.get_tensors(self.weights)

    @classmethod
    def load(cls, schema: Schema, state: State) -> HandwritingModel:
        language_model = decoding.LanguageModel.load(state)
        return cls(schema, language_model=language_model, **load_fields(cls, state))

    def get_state(self) -> State:
        return super().get_state() | self.language_model.get_state()

    def validate_state(self) -> None:
        network, alphabet_size = self.network, len(self.language_model.alphabet)
        validation.check_counts(network.classes, network.units)
        validation.check_flags(network.gated, network.bidirectional)
        validation.check_condition(network.classes == alphabet_size + 1, "outputs")
        validation.check_array("weights", self.weights, np.float32, network.size)
        check_limit("weights", network.size, "The model")
        if self.segmenter is not None:
            validation.check_network(self.segmenter.cut_classifier, 1)
            validation.check_network(self.segmenter.character_classifier, alphabet_size)

    def export_weights(self) -> State:
        matrices = self.network.layer.get_matrices(self._tensors["recurrent"])
        weights = {"alphabet": self.language_model.alphabet, **self._tensors, "recurrent": matrices}
        return weights | (self.segmenter.get_state() if self.segmenter else {})

    def compute_outputs(self, rows: Batch) -> Floats:
        """Return the confidence of each transcription, [images, 1]."""
        predictions = self.predict(rows, PredictOptions())
        return np.array([prediction["confidence"] for prediction in predictions]).reshape(-1, 1)

    def predict(
        self, rows: Batch, options: PredictOptions, outputs: Floats | None = None
    ) -> list[Prediction]:
        lexicon = None
        if options.lexicon is not None:
            lexicon = decoding.get_lexicon(tuple(options.lexicon), self.language_model.alphabet)
        pages = map(analyze_layout, rows.images or [])
        return [self._transcribe_page(page, lexicon, options.stages) for page in pages]

    def evaluate(self, rows: Batch) -> dict[str, Any]:
        texts = [decoding.normalize_text(text) for text in rows.texts or []]
        predictions = self.predict(rows, PredictOptions())
        predicted = [decoding.normalize_text(prediction["text"]) for prediction in predictions]
        metrics: State = {"rows": len(texts), **decoding.compute_error_rates(predicted, texts)}
        if self.segmenter:
            metrics["cuts"] = self._count_cuts(self.segmenter, rows.images or [], texts)
        return metrics

    def predict_frames(self, image: F32) -> F64:
        """Return probabilities [frames, classes] for one normalised word."""
        if self.segmenter:
            return self.segmenter.predict_frames(image)
        return self.network.predict_frames(self._tensors, image)

    def _transcribe_page(
        self, page: Page, lexicon: decoding.Lexicon | None, include_stages: bool
    ) -> Prediction:
        def decode_word(points: Ints) -> decoding.Hypothesis:
            frames = self.predict_frames(_extract_word(page, points))
            if lexicon:
                return lexicon.decode_frames(frames)
            return self.language_model.decode_frames(frames, self.lm_weight)

        max_spaces = lexicon.max_spaces if lexicon else 0
        detected = detect_words(page, self.word_gap, max_spaces, decode_word)
        detected = [word for word in detected if word.hypothesis.text]
        words: list[dict[str, Any]] = [
            {
                "text": word.hypothesis.text,
                "confidence": word.hypothesis.confidence,
                "line": word.line_index,
                "box": _compute_bounding_box(page, word.points),
                **({"stages": self._render_word_stages(page, word)} if include_stages else {}),
            }
            for word in detected
        ]
        lines = groupby(words, lambda word: word["line"])
        return {
            "text": "\n".join(" ".join(word["text"] for word in line) for _, line in lines),
            "confidence": float(np.mean([word["confidence"] for word in words] or [0])),
            "words": words,
            **({"stages": _render_page_stages(page, detected)} if include_stages else {}),
        }

    def _render_word_stages(self, page: Page, word: DetectedWord) -> dict[str, str]:
        transform = estimate_transform(page, word.points)
        images = transform.render_stages()
        if self.segmenter:
            images["cuts"] = images["size"].copy()
            columns = self.segmenter.find_boundaries(resample_word(transform.render_word()))
            images["cuts"][:, columns] *= 0.6
        return _encode_images(images)

    def _count_cuts(self, segmenter: Segmenter, images: list[bytes], texts: list[str]) -> State:
        """Count the cut classifier's outcomes, with the CRNN's forced alignment as ground truth."""
        counts = dict.fromkeys(["needed", "true", "true_kept", "false", "false_removed"], 0)
        for page, text in zip(map(analyze_layout, images), texts, strict=True):
            if len(page.lines) != 1 or not text:
                continue
            image = _extract_word(page, page.lines[0].points)
            frames = self.network.predict_aligned_frames(self._tensors, image)
            labels = decoding.encode_text(text, self.language_model.alphabet)
            if cuts := label_cuts(image, decoding.add_unknown_label(frames), labels):
                kept, true = segmenter.classify_cuts(image, cuts.candidates), cuts.is_true
                outcomes = [cuts.boundaries[1:-1], true, true & kept, ~true, ~true & ~kept]
                for name, values in zip(list(counts), outcomes, strict=True):
                    counts[name] += int(np.count_nonzero(values))
        return counts


def compile_kernels() -> None:
    network, rng = Network(2, 1, gated=True, bidirectional=False), np.random.default_rng(0)
    image = resample_word(np.zeros((HEIGHT, HEIGHT), np.uint8))
    frames = network.predict_frames(network.get_tensors(network.initialize_weights(rng)), image)
    decoding.Lexicon(("a",), "a").decode_frames(frames)
    Segmenter.initialize(1, rng).predict_frames(image)


def _extract_word(page: Page, points: Ints) -> F32:
    return resample_word(estimate_transform(page, points).render_word())


def _compute_bounding_box(page: Page, points: Ints) -> dict[str, int]:
    """Return the box in the pixel coordinates of the original file, as it is displayed."""
    size, processed_size = np.array(page.image.original_size), page.image.mask.shape[::-1]
    left, top = (points.min(axis=0) * size // processed_size).tolist()
    right, bottom = (-(-(points.max(axis=0) + 1) * size // processed_size)).tolist()
    return {"x": left, "y": top, "width": right - left, "height": bottom - top}


def _render_page_stages(page: Page, words: list[DetectedWord]) -> dict[str, str]:
    overlay = np.where(page.image.mask, 0.8, 1).astype(np.float32)
    for word in words:
        (left, top), (right, bottom) = word.points.min(axis=0), word.points.max(axis=0)
        overlay[[top, bottom], left : right + 1] = overlay[top:bottom, [left, right]] = 0.5
        overlay[word.points[:, 1], word.points[:, 0]] = 0
    return _encode_images({"binary": (~page.image.mask).astype(np.float32), "words": overlay})


def _encode_images(images: dict[str, F32]) -> dict[str, str]:
    return {name: base64.b64encode(encode_png(image)).decode() for name, image in images.items()}
