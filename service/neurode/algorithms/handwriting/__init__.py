"""Offline handwriting recognition of words, lines and pages, trained with CTC on transcriptions."""

from neurode.algorithms.base import Algorithm
from neurode.algorithms.handwriting.model import HandwritingModel, compile_kernels
from neurode.algorithms.handwriting.params import HandwritingParams
from neurode.algorithms.handwriting.trainer import HandwritingTrainer

ALGORITHM = Algorithm(
    name="handwriting",
    summary="Recognises handwritten words and pages. It trains on word images and their text.",
    params=HandwritingParams,
    tasks=("transcription",),
    reads="image",
    create_trainer=HandwritingTrainer,
    load_model=HandwritingModel.load,
    warm_up=compile_kernels,
)
