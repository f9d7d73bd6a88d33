import gc
import os
import secrets
from importlib import metadata

# The suite is mostly compilation, which is several times quicker with these. Child processes inherit them.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1 "
) + os.environ.get("XLA_FLAGS", "")
# Later versions lack this flag, and XLA ends the process on one that it does not know.
if metadata.version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false " + os.environ["XLA_FLAGS"]
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
# A local Ray keeps to loopback, on Linux too, and leaves no token in the user's home folder.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()

import hypothesis
import jax
import pytest

from surefoot._core.jax_settings import make_room_for_programs

# Tracing makes millions of short-lived objects, and each full collection walks every imported module.
gc.set_threshold(100_000, 50, 100)

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _compile_cache_of_this_session(tmp_path_factory):
    """Shared by the test processes and their children, and never the user's own."""
    base = tmp_path_factory.getbasetemp()
    os.environ["SUREFOOT_CACHE"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")


@pytest.fixture
def no_garbage_collection():
    """A full collection walks what all earlier tests left, which takes seconds that a timed test would be charged."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """Thousands of live programs would exhaust Linux's 65,530 memory maps. Until then, later tests reuse them."""
    yield
    make_room_for_programs()
