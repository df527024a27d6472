"""Training of the recurrent reader and then, if `reader` selects it, the segmenting reader."""

import math
from collections import Counter
from dataclasses import replace
from typing import Annotated

import numpy as np

from neurode.algorithms.base import EpochMetrics, FitResult, TrainingData
from neurode.algorithms.handwriting import decoding
from neurode.algorithms.handwriting.examples import MAX_TEXT_LENGTH, Example, prepare_examples
from neurode.algorithms.handwriting.model import HandwritingModel
from neurode.algorithms.handwriting.network import Network
from neurode.algorithms.handwriting.params import HandwritingParams
from neurode.algorithms.handwriting.phases import RecurrentPhase, SegmentingPhase
from neurode.algorithms.handwriting.word_segmentation import estimate_word_gap
from neurode.algorithms.handwriting.words import resample_word
from neurode.algorithms.stopping import EarlyStopping, StoppingTrainer
from neurode.algorithms.warm_start import check_parent_params
from neurode.arrays import F32
from neurode.errors import InvalidInput
from neurode.kernels.ctc import align_labels
from neurode.limits import check_limit

_DEFAULT_EPOCHS = 40
_MIN_STEPS = 400
_MAX_WORDS_PER_EPOCH = 3_000  # A larger set is subsampled, which keeps an epoch to seconds.
_MAX_VALIDATION_WORDS = 600
_LM_WEIGHTS = (0.3, 0.0, 0.5, 0.7)  # The first is the default, and wins a tie.
_HIGH_CHARACTER_ERROR = 0.3
_EXAMPLE_REQUIREMENTS = (
    "A training image must show one word or one line of writing, and its text must have "
    f"1 to {MAX_TEXT_LENGTH} characters."
)


class HandwritingTrainer(StoppingTrainer):
    _best_weights: Annotated[F32, "best"]
    _recurrent: Annotated[RecurrentPhase, "recurrent"]
    _segmenting: Annotated[SegmentingPhase | None, "segmenting"] = None

    def __init__(self, data: TrainingData, params: HandwritingParams) -> None:
        self._data = data
        self._examples = examples = prepare_examples(data.train)
        if not examples:
            raise InvalidInput(
                "no_handwriting",
                f"None of the {len(data.train):,} training rows is usable. {_EXAMPLE_REQUIREMENTS}",
            )
        self._validation = []
        if rows := data.validation:
            step = math.ceil(len(rows) / _MAX_VALIDATION_WORDS)
            self._validation = prepare_examples(rows.take(np.arange(0, len(rows), step)))
        self._model = model = _initialize_model(data, params, examples)
        self._alphabet, self._best_weights = model.language_model.alphabet, model.weights

        word_count = min(len(examples), _MAX_WORDS_PER_EPOCH)
        steps = math.ceil(word_count / params.batch_size)
        epochs = _DEFAULT_EPOCHS * (len(examples) / word_count) ** 0.5
        epochs = round(max(epochs, _MIN_STEPS / steps))
        patience = max(10, (params.epochs or epochs) // 2)  # Most gains come late in the schedule.
        self._stopper = EarlyStopping(params, epochs=epochs, patience=patience)
        epochs = self._stopper.epochs
        self._recurrent = RecurrentPhase(model.network, model.weights, params, steps * epochs)
        if params.reader == "segmenting":
            self._segmenting = SegmentingPhase(
                self._alphabet, params.augmentation, max(1, epochs // 2), data.seed
            )

    @property
    def is_finished(self) -> bool:
        phase = self._segmenting
        return super().is_finished and (not phase or phase.epoch == phase.epochs)

    def run_epoch(self) -> EpochMetrics:
        model, progress, segmenting = self._model, self._stopper.progress, self._segmenting
        epoch = 1 + progress.epoch + (segmenting.epoch if segmenting else 0)
        rng = np.random.default_rng([self._data.seed, epoch])
        indices = rng.permutation(len(self._examples))[:_MAX_WORDS_PER_EPOCH]
        examples = [self._examples[i] for i in indices]
        if segmenting and progress.stop_reason:
            loss = segmenting.run_epoch(examples, model.network, self._best_weights, rng)
            epochs = progress.epoch + segmenting.epochs
            return EpochMetrics(epoch, epochs, _get_finite(loss), phase="segmenting")

        weights = self._recurrent.averaged_weights
        previous_weights = weights.copy()
        loss = self._recurrent.run_epoch(examples, self._alphabet, rng)
        validation_loss, metric = self._validate_epoch() if self._validation else (None, None)
        weight_change = float(np.abs(weights - previous_weights).max())
        is_best = self._stopper.record_epoch(loss, metric, weight_change)
        if (is_best or not self._validation) and np.isfinite(weights).all():
            self._best_weights = weights.copy()
        epochs = self._stopper.epochs + (segmenting.epochs if segmenting else 0)
        losses = _get_finite(loss), _get_finite(validation_loss)
        return EpochMetrics(epoch, epochs, *losses, phase="recurrent")

    def _validate_epoch(self) -> tuple[float, float]:
        """Return the CTC loss per character, and the early-stopping metric: the word error rate,
        with that loss as a tie-breaker."""
        model = replace(self._model, weights=self._recurrent.averaged_weights)
        predicted, losses = [], []
        for example in self._validation:
            frames = model.predict_frames(resample_word(example.word, example.min_frames))
            predicted.append(decoding.decode_greedy(frames, self._alphabet))
            labels = decoding.encode_text(example.text, self._alphabet)
            loss, _ = align_labels(decoding.add_unknown_label(frames), labels)
            losses.append(min(loss / len(labels), 30.0))
        rates = decoding.compute_error_rates(predicted, [each.text for each in self._validation])
        loss = float(np.mean(losses))
        return loss, rates["word_error"] + 0.1 * loss

    def get_result(self) -> FitResult:
        segmenter = self._segmenting.segmenter if self._segmenting else None
        model = replace(self._model, weights=self._best_weights, segmenter=segmenter)
        notes = []
        if count := len(self._data.train) - len(self._examples):
            notes.append(f"{count:,} of the training rows were skipped. {_EXAMPLE_REQUIREMENTS}")
        if self._validation:
            model.lm_weight, error_rate = _tune_lm_weight(model, self._validation)
            if error_rate > _HIGH_CHARACTER_ERROR:
                notes.append(
                    f"The character error rate on held-out words is {error_rate:.0%}. Add more "
                    "words or more epochs, and check that each text matches its image."
                )
        report = {"alphabet": self._alphabet, "spelling_weight": model.lm_weight}
        return FitResult(model, self._stopper.progress.stop_reason or "max_epochs", notes, report)


def _initialize_model(
    data: TrainingData, params: HandwritingParams, examples: list[Example]
) -> HandwritingModel:
    """Use random weights, or the parent's with additional outputs for new characters."""
    parent = data.parent if isinstance(data.parent, HandwritingModel) else None
    texts = [example.text for example in examples]
    inherited = parent.language_model if parent else decoding.LanguageModel("", {})
    alphabet = inherited.alphabet + "".join(sorted(set("".join(texts)) - set(inherited.alphabet)))
    check_limit("categories", len(alphabet), f"An alphabet of {len(alphabet):,} characters")
    network = Network(len(alphabet) + 1, params.units, params.cell == "gated", params.bidirectional)
    if parent:
        network = replace(parent.network, classes=network.classes)
        fixed = {"units": network.units, "bidirectional": network.bidirectional}
        cell = "gated" if network.gated else "classic"
        check_parent_params(params, "shape_is_fixed", cell=cell, **fixed)
    check_limit("weights", network.size, f"A network of {network.size:,} weights")
    weights = network.initialize_weights(np.random.default_rng(data.seed))
    word_gap = estimate_word_gap([example.max_intra_word_gap for example in examples])
    if parent:
        tensors = network.get_tensors(weights)
        for name, tensor in parent.network.get_tensors(parent.weights).items():
            tensors[name][..., : tensor.shape[-1]] = tensor
        word_gap = max(word_gap, parent.word_gap)
    counts = Counter(inherited.counts) | Counter(decoding.count_ngrams(texts))
    language_model = decoding.LanguageModel(alphabet, dict(counts))
    return HandwritingModel(data.schema, network, weights, language_model, _LM_WEIGHTS[0], word_gap)


def _tune_lm_weight(model: HandwritingModel, examples: list[Example]) -> tuple[float, float]:
    """Return the language model weight with the lowest character error rate, and that rate."""
    outputs = [model.predict_frames(resample_word(example.word)) for example in examples]
    texts, error_rates = [example.text for example in examples], {}
    for weight in _LM_WEIGHTS:
        predicted = [model.language_model.decode_frames(frames, weight).text for frames in outputs]
        error_rates[weight] = decoding.compute_error_rates(predicted, texts)["character_error"]
    return min(error_rates.items(), key=lambda item: item[1])


def _get_finite(loss: float | None) -> float | None:
    return loss if loss is not None and math.isfinite(loss) else None
