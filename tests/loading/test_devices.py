import copy
import pickle

import numpy as np
import pytest

import ooc

torch = pytest.importorskip("torch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
VALUES = np.random.default_rng(0).random((1000, 4096), np.float32)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("processes", [False, True])
def test_tensors_equal_the_arrays(device, processes):
    data = {"x": VALUES, "x__length": np.arange(1000)}
    with ooc.Loader(data, 64, last="pad", device=device, processes=processes, workers=2) as loader:
        kept = list(loader)
    for tensors, arrays in zip(kept, ooc.Loader(data, 64, last="pad"), strict=True):
        found, expected = ([b["x"], b.index, b.mask, b.lengths["x"]] for b in (tensors, arrays))
        for tensor, array in zip(found, expected):
            assert tensor.device.type == device
            np.testing.assert_array_equal(tensor.cpu().numpy(), array, strict=True)


@needs_gpu
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_gpu_that_lags_behind_still_sees_each_batch(own_stream):
    results = []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        load = torch.ones(4096, 4096, device="cuda")
        for batch in ooc.Loader(VALUES, 16, device="cuda"):
            load @ load  # the batch is dropped long before the next line has run on the GPU
            results.append((batch.index.clone(), batch["x"].clone()))
    torch.cuda.synchronize()
    for index, x in results:
        np.testing.assert_array_equal(x.cpu().numpy(), VALUES[index.cpu().numpy()])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu():
    with pytest.raises(RuntimeError, match="GPU"):
        ooc.Loader(VALUES, device="cuda")


def test_what_pytorch_cannot_take():
    with pytest.raises(TypeError, match="'name'"):
        ooc.Loader({"name": np.zeros(1, "M8[s]")}, device="cpu")
    with pytest.raises(ValueError, match="device"):
        ooc.Loader(VALUES, device="gpu")


def first_batch(device="cpu"):
    data = {"x": VALUES[:3], "x__length": np.array([2, 5, 1]), "name": np.array(["a", "", "été"])}
    options = {"shuffle": False, "last": "pad", "pad": "batch", "workers": 0}
    return next(iter(ooc.Loader(data, 4, device=device, **options)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_text_comes_as_lists_beside_trimmed_tensors(device):
    batch = first_batch(device)
    assert batch["name"] == ["a", "", "été", "été"] and batch["x"].is_contiguous()
    np.testing.assert_array_equal(batch["x"].cpu(), VALUES[[0, 1, 2, 2], :5])


def test_a_batch_keeps_its_attributes_when_it_is_moved():
    from torch.distributed.utils import _to_kwargs  # how DistributedDataParallel moves its inputs

    batch, meta = first_batch(), torch.device("meta")
    ((moved,),), _ = _to_kwargs((batch,), {}, meta, False)
    for other in (moved, batch.to(meta)):
        assert list(other) == ["x", "name"] and other["name"] == batch["name"]
        tensors = other["x"], other.index, other.mask, other.lengths["x"]
        assert [(t.device, len(t)) for t in tensors] == [(meta, 4)] * 4
    for other in (copy.copy(batch), pickle.loads(pickle.dumps(batch))):
        assert other.mask.tolist() == [True, True, True, False] and other.keys() == {"x", "name"}


@needs_gpu
def test_a_batch_keeps_its_attributes_when_it_is_pinned():
    (batch,) = torch.utils.data.DataLoader([0], collate_fn=lambda _: first_batch(), pin_memory=True)
    assert all(t.is_pinned() for t in (batch["x"], batch.index, batch.mask, batch.lengths["x"]))
