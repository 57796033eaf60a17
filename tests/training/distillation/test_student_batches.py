from collections import Counter
from itertools import pairwise

import pytest
import torch

from edgeser_training.distillation import student_batches


@pytest.mark.parametrize("reuse_count", [1, 3])
def test_each_batch_is_prepared_once_and_serves_reuse_count_steps(monkeypatch, reuse_count):
    prepared = []

    def prepare_batch(student, data, batch_index):
        prepared.append(batch_index)
        return batch_index, float(torch.rand(()))

    def create_loader(seed):
        return student_batches.create_batch_loader(None, lambda: None, reuse_count, seed)

    monkeypatch.setattr(student_batches, "_prepare_batch", prepare_batch)
    load_batch = create_loader(0)
    batches = [load_batch(step) for step in range(128 * reuse_count)]
    assert prepared == list(range(128))
    assert set(Counter(batches).values()) == {reuse_count}
    assert all(first != second for first, second in pairwise(batches))
    # A resumed run gets the batch that an uninterrupted one got.
    assert create_loader(0)(100) == batches[100] != create_loader(1)(100)
