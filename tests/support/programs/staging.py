"""usage: staging.py checkpoint|dataset write|read FOLDER. Keeps 200 MB there, as a training job would."""

import os
import sys

ROWS, WIDTH = 2000, 100_000


def checkpoint(task, folder):
    import torch

    path = f"{folder}/step-100/model.pt"
    weights = {f"layer{number}": torch.arange(6_250_000) + number for number in range(4)}
    if task == "write":
        os.makedirs(os.path.dirname(path))
        # Renamed once it is whole, so that a crash leaves no half of one.
        torch.save(weights, f"{path}.partial")
        os.replace(f"{path}.partial", path)
    else:
        for mmap in False, True:
            loaded = torch.load(path, mmap=mmap)
            assert loaded.keys() == weights.keys()
            assert all(torch.equal(loaded[name], weights[name]) for name in weights)


def payload(number):
    return number.to_bytes(4, "little") * (WIDTH // 4)


def rows():
    print("generating")
    for number in range(ROWS):
        yield {"payload": payload(number)}


def dataset(task, folder):
    """Prints "generating" if the cache could not be used."""
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    os.environ["HF_HOME"] = folder
    import datasets

    datasets.disable_progress_bars()
    table = datasets.Dataset.from_generator(rows)
    assert all(file["filename"].startswith(folder) for file in table.cache_files)
    assert sum(os.path.getsize(file["filename"]) for file in table.cache_files) >= ROWS * WIDTH
    if task == "read":
        assert len(table) == ROWS
        assert all(row["payload"] == payload(number) for number, row in enumerate(table))


{"checkpoint": checkpoint, "dataset": dataset}[sys.argv[1]](*sys.argv[2:])
