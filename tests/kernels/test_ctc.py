from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurode.algorithms.handwriting.decoding import LanguageModel, Lexicon, count_ngrams
from neurode.kernels.ctc import align_labels, compute_ctc_loss


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def make_probabilities(count, seed, classes=3, scale=1.0):
    return softmax(np.random.default_rng(seed).normal(0, scale, (count, classes)))


def enumerate_texts(probabilities):
    """The probability of each text, summed over every path."""
    text_probabilities = defaultdict(float)
    for path in product(range(3), repeat=len(probabilities)):
        text = "".join(" ab"[label] for label, _ in groupby(path) if label)
        text_probabilities[text] += probabilities[np.arange(len(path)), path].prod()
    return text_probabilities


def encode_labels(text):
    return np.array([" ab".index(character) for character in text], np.int64)


def test_the_loss_sums_over_every_alignment():
    probabilities = make_probabilities(5, seed=0)
    for text, probability in enumerate_texts(probabilities).items():
        loss, occupancy = align_labels(probabilities, encode_labels(text))
        assert loss == pytest.approx(-np.log(probability))
        np.testing.assert_allclose(occupancy.sum(axis=1), 1)


def test_the_gradient_matches_finite_differences():
    logits = np.random.default_rng(0).normal(size=(13, 3))
    texts = np.array([0, 7, 13]), encode_labels("aab" + "ba"), np.array([0, 3, 5])
    gradient = compute_ctc_loss(softmax(logits), *texts)[1]
    for index in np.ndindex(logits.shape):
        step = np.zeros(logits.shape)
        step[index] = 1e-6
        above, below = (compute_ctc_loss(softmax(logits + s), *texts)[0] for s in (step, -step))
        assert gradient[index] == pytest.approx((above - below) / 2e-6, abs=1e-6)


def test_a_text_too_long_for_its_frames_has_no_loss_or_gradient():
    assert align_labels(make_probabilities(2, seed=0), encode_labels("aa"))[0] == np.inf
    loss, gradient = compute_ctc_loss(
        make_probabilities(2, 0), np.array([0, 2]), encode_labels("aa"), np.array([0, 2])
    )
    assert loss == 0
    assert not gradient.any()


def test_a_long_line_that_is_confidently_misread_stays_finite():
    loss, occupancy = align_labels(
        make_probabilities(1000, seed=0, scale=6), encode_labels("ab" * 150)
    )
    assert np.isfinite(loss)
    np.testing.assert_allclose(occupancy.sum(axis=1), 1)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("ab", min_size=1, max_size=7), min_size=1, max_size=25), st.integers(0, 99))
def test_a_lexicon_gives_its_most_probable_word(words, seed):
    probabilities = make_probabilities(5, seed, scale=3)
    text_probabilities = enumerate_texts(probabilities)
    best = max(["", *words], key=lambda word: text_probabilities[word])
    assert Lexicon(tuple(words), "ab").decode_frames(probabilities).text == best


@pytest.mark.parametrize("seed", range(5))
def test_unconstrained_decoding_finds_the_most_probable_text(seed):
    probabilities = make_probabilities(4, seed)
    text_probabilities = enumerate_texts(probabilities)
    assert LanguageModel("ab", {}).decode_frames(probabilities, 0).text == max(
        text_probabilities, key=text_probabilities.get
    )


def test_the_language_model_resolves_an_ambiguous_character():
    ambiguous = np.array([[0.01, 0.98, 0.01], [0.98, 0.01, 0.01], [0.01, 0.52, 0.47]])
    spelling = LanguageModel("ab", count_ngrams(["ab", "abab", "bab"]))
    assert [spelling.decode_frames(ambiguous, weight).text for weight in (0, 0.5)] == ["aa", "ab"]
    assert sum(
        spelling.compute_probability("ba", character) for character in "ab\n"
    ) == pytest.approx(1)
