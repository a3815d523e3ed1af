"""The loop behind `evaluate_many`."""

from pipeline.samplers.loops.primitives import Struct, evaluate


def evaluate_batch(batch: Struct, thread: int) -> None:
    for i in range(batch.count):
        point, result = batch.points + i * batch.point_stride, batch.results + i * batch.result_size
        if not evaluate(batch.target, point, result, batch.seeds[i]):
            break
