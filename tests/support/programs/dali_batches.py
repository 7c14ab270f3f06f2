"""A DALI pipeline with no GPU, whose worker processes deliver ever larger samples."""

import numpy
from nvidia.dali import fn, pipeline_def

BATCH = 4


def sample(iteration, index):
    return numpy.full((1 + iteration) << 20, index, numpy.uint8)


def source(info):
    return sample(info.iteration, info.idx_in_epoch)


@pipeline_def(batch_size=BATCH, num_threads=1, device_id=None, py_num_workers=2, py_start_method="spawn")
def batches():
    return fn.external_source(source=source, batch=False, parallel=True)


if __name__ == "__main__":
    pipeline = batches()
    for iteration in range(16):
        (batch,) = pipeline.run()
        for at in range(BATCH):
            assert numpy.array_equal(batch[at], sample(iteration, iteration * BATCH + at))
    print("OK")
