"""Fills in a request to explain a stored pod, alike for the API and the console."""

from moorage.store.reading import StoredPod
from moorage.store.writing import why_gated
from moorage.v1.internal_pb2 import JudgeRequest


def ask_about_stored(pod: StoredPod, question: JudgeRequest) -> None:
    record = pod.record
    question.key, question.shape, question.stored = record.key, bytes(record.shape), True
    question.gated = record.is_gated
    question.gate = why_gated(pod.load()) if record.is_gated else ""
