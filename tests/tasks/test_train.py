import pytest
from filelock import Timeout
from toy import random_bags

from dsre.tasks.training.train import _split_at_fold, gpu_lock


def test_each_pair_validates_in_one_fold_with_its_reverse():
    bags = random_bags(0, pairs=90)
    reverse = bags.rename_columns({"head_id": "tail_id", "tail_id": "head_id"})
    validating = []
    for number in (1, 2, 3):
        train, val = _split_at_fold(bags, number, 3)
        assert sorted(train["head_id"].to_pylist() + val["head_id"].to_pylist()) == bags["head_id"].to_pylist()
        assert _split_at_fold(reverse, number, 3)[1]["tail_id"] == val["head_id"]
        assert 15 < len(val) < 45
        validating += val["head_id"].to_pylist()
    assert sorted(validating) == bags["head_id"].to_pylist()


def test_a_gpu_serves_one_training_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with gpu_lock("cuda"):
        with pytest.raises(Timeout):
            gpu_lock("cuda").acquire(blocking=False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
        with gpu_lock("cuda").acquire(blocking=False) as other:
            assert other.is_locked
