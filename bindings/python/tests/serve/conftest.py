import pytest
from serve_rig import Rig, write_tokenizer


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


@pytest.fixture
def new_rig(toy_folder, key):
    rigs = []

    def start(folder=toy_folder, **options):
        rigs.append(Rig(folder, key, **options))
        return rigs[-1]

    yield start
    for rig in rigs:
        rig.close()
