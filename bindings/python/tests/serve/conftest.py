import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from serve_rig import Rig, write_tokenizer


@pytest.fixture(autouse=True)
def _allow_the_older_endpoint():
    """OpenAI's client warns, in one word, of each call to /v1/completions."""
    warnings.filterwarnings("ignore", "^deprecated$", DeprecationWarning)


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    write_tokenizer(folder)
    return folder


@pytest.fixture(scope="session")
def shared_rig(toy_folder, key):
    with Rig(toy_folder, key) as rig:
        yield rig


@pytest.fixture
def rig(shared_rig):
    """For a test that neither stalls the nodes nor reads their totals."""
    yield shared_rig
    shared_rig.kernels.script = {}
    shared_rig.wait_until_idle()


@pytest.fixture(scope="session")
def close_later():
    """uvicorn sleeps as it stops, and the next test need not wait for that."""
    closings = []
    with ThreadPoolExecutor() as threads:
        yield lambda rig: closings.append(threads.submit(rig.close))
    for closing in closings:
        closing.result()


@pytest.fixture
def new_rig(toy_folder, key, close_later):
    rigs = []

    def start(folder=toy_folder, **options):
        rigs.append(Rig(folder, key, **options))
        return rigs[-1]

    yield start
    for rig in rigs:
        close_later(rig)
