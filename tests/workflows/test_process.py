"""What a process keeps, and what it does not load."""

import jax
import pytest

from surefoot._core import jax_settings

from support.processes import run


@pytest.mark.parametrize(("allowance", "is_kept"), [(10**9, True), (10, False)])
def test_programs_are_dropped_before_the_process_runs_out_of_mappings(allowance, is_kept, tmp_path, monkeypatch):
    """A sweep of 25 runs on new environments aborted in XLA."""
    (tmp_path / "maps").write_text("a mapping\n" * 6)
    (tmp_path / "most").write_text(f"{allowance}\n")
    monkeypatch.setattr(jax_settings, "_MAPPINGS", tmp_path / "maps")
    monkeypatch.setattr(jax_settings, "_MOST_MAPPINGS", tmp_path / "most")
    cleared = []
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    with jax_settings.compile_cache(False):
        assert bool(cleared) != is_kept


def test_training_loads_no_library_that_only_control_needs():
    """They took a fifth of a short command's time."""
    loaded = run("-c", "import sys, surefoot._cli.main; surefoot.train; print(*sys.modules)").split()
    assert not {"scipy.linalg", "scipy.signal", "scipy.special", "scipy.stats", "bs4", "pandas"} & set(loaded)
