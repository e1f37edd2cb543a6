import os
from unittest import mock

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    """Tests neither rely on the user's cache nor fill it. Parallel workers share theirs."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("OOC_CACHE_DIR", str(shared / "compiled"))


@pytest.fixture(scope="session")
def s3_options():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://127.0.0.1:{1}".format(*server.get_host_and_port())
    yield {"endpoint_url": endpoint, "region": "us-east-1", "key": "test", "secret": "hush"}
    server.stop()


@pytest.fixture
def bucket(s3_options):
    from s3 import Bucket, isolated

    with mock.patch.dict(os.environ, isolated(os.environ), clear=True):
        yield Bucket(s3_options)


@pytest.fixture(scope="module")
def _client():
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(_client):
    _client.wait_for_workers(2)
    return _client
