"""PaddlePaddle's DataLoader. Its workers hand over batches of 72 MiB through shared memory."""

import numpy
import paddle

SAMPLES, BATCH, FLOATS = 24, 6, 3 << 20


class Numbered(paddle.io.Dataset):
    def __len__(self):
        return SAMPLES

    def __getitem__(self, number):
        return numpy.full(FLOATS, number, dtype=numpy.float32)


seen = []
for batch in paddle.io.DataLoader(Numbered(), batch_size=BATCH, num_workers=2, use_shared_memory=True):
    for sample in batch.numpy():
        assert (sample == sample[0]).all()
        seen.append(sample[0])
assert seen == list(range(SAMPLES)), seen
print("OK")
