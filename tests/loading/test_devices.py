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
        ooc.Loader({"name": np.array(["a"])}, device="cpu")
    with pytest.raises(ValueError, match="device"):
        ooc.Loader(VALUES, device="gpu")
