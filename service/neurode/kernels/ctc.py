"""Connectionist temporal classification: the probability of a text over all its alignments.

Class 0 is the blank. Probabilities are [frames, classes], float64 and positive.
"""

import numpy as np

from neurode.arrays import F64, Ints
from neurode.kernels.compile import kernel

_MIN_PROBABILITY = 1e-300


@kernel
def align_labels(probabilities: F64, labels: Ints) -> tuple[float, F64]:
    """Forward-backward: return -log P(labels), and each state's posterior at each frame.

    The posteriors are [frames, 2 * labels + 1]: a blank before, between and after the labels.
    With too few frames for the labels, the loss is infinite.
    """
    frame_count, state_count = len(probabilities), 2 * len(labels) + 1
    classes = np.zeros(state_count, np.int64)
    can_skip = np.zeros(state_count + 2)
    for i in range(len(labels)):
        classes[2 * i + 1] = labels[i]
        can_skip[2 * i + 1] = i > 0 and labels[i] != labels[i - 1]

    # Each frame is rescaled to sum to 1, which is much faster than working in log space.
    occupancy = np.zeros((frame_count, state_count))
    forward = np.zeros(state_count + 2)  # state s is at s + 2
    forward[2] = 1.0
    loss = 0.0
    for t in range(frame_count):
        total = _MIN_PROBABILITY
        for s in range(max(0, state_count - 2 * (frame_count - t)), state_count):
            incoming = forward[s + 2] + forward[s + 1] + can_skip[s] * forward[s]
            occupancy[t, s] = incoming * probabilities[t, classes[s]]
            total += occupancy[t, s]
        if total == _MIN_PROBABILITY:
            return np.inf, np.zeros((frame_count, state_count))
        loss -= np.log(total)
        for s in range(state_count):
            occupancy[t, s] /= total
            forward[s + 2] = occupancy[t, s]

    backward = np.zeros(state_count + 2)
    backward[state_count - 1] = 1.0
    for t in range(frame_count - 1, -1, -1):
        total = _MIN_PROBABILITY
        for s in range(state_count):
            backward[s] += backward[s + 1] + can_skip[s + 2] * backward[s + 2]
            if occupancy[t, s] < _MIN_PROBABILITY:
                backward[s] = 0.0
            total += occupancy[t, s] * backward[s]
        for s in range(state_count):
            backward[s] /= total
            occupancy[t, s] *= backward[s]
            backward[s] *= probabilities[t, classes[s]]
    return loss, occupancy


@kernel
def compute_ctc_loss(
    probabilities: F64, frame_offsets: Ints, labels: Ints, label_offsets: Ints
) -> tuple[float, F64]:
    """Return the total loss of concatenated texts, and the gradient of the logits.

    A text that cannot be aligned contributes to neither.
    """
    gradient = np.zeros(probabilities.shape)
    total = 0.0
    for i in range(len(frame_offsets) - 1):
        start, text = frame_offsets[i], labels[label_offsets[i] : label_offsets[i + 1]]
        loss, occupancy = align_labels(probabilities[start : frame_offsets[i + 1]], text)
        if loss == np.inf:
            continue
        total += loss
        for t in range(len(occupancy)):
            for c in range(probabilities.shape[1]):
                gradient[start + t, c] = probabilities[start + t, c]
            for s in range(occupancy.shape[1]):
                gradient[start + t, text[s // 2] if s % 2 else 0] -= occupancy[t, s]
    return total, gradient


@kernel
def score_words(
    probabilities: F64, labels: Ints, offsets: Ints, prefix_lengths: Ints, prune_ratio: float
) -> F64:
    """[words]: P(word) for sorted words, concatenated in `labels`.

    Word i shares its first `prefix_lengths[i]` labels with word i - 1, and reuses that computation.
    A word is at most as probable as its prefix, so all words whose prefix is below `prune_ratio`
    times the best score so far get 0.
    """
    frame_count = len(probabilities)
    # [d, t]: the probability that t frames emit the first d labels and end in a label or a blank.
    in_label = np.zeros((frame_count + 1, frame_count + 1))
    in_blank = np.zeros((frame_count + 1, frame_count + 1))
    in_blank[0, 0] = 1.0
    for t in range(frame_count):
        in_blank[0, t + 1] = in_blank[0, t] * probabilities[t, 0]
    scores = np.zeros(len(prefix_lengths))
    best_score, depth, is_pruned = 0.0, 0, False
    for word in range(len(prefix_lengths)):
        if is_pruned and prefix_lengths[word] >= depth:
            continue
        start, length = offsets[word], offsets[word + 1] - offsets[word]
        depth, is_pruned = min(depth, prefix_lengths[word]), False
        while depth < length and not is_pruned:
            label = labels[start + depth]
            is_new_label = 1.0 if depth == 0 or label != labels[start + depth - 1] else 0.0
            depth += 1
            prefix_score = 0.0
            for t in range(frame_count if depth <= frame_count else 0):
                p_enter = in_blank[depth - 1, t] + is_new_label * in_label[depth - 1, t]
                prefix_score += p_enter * probabilities[t, label]
                p_stay = in_label[depth, t]
                in_label[depth, t + 1] = (p_enter + p_stay) * probabilities[t, label]
                in_blank[depth, t + 1] = (in_blank[depth, t] + p_stay) * probabilities[t, 0]
            is_pruned = prefix_score <= prune_ratio * best_score
        if not is_pruned:
            scores[word] = in_label[depth, frame_count] + in_blank[depth, frame_count]
            best_score = max(best_score, scores[word])
    return scores
