import pytest


@pytest.fixture(autouse=True)
def _disable_plots(monkeypatch):
    """Skip plots, which take longer than a small run. The `trained` fixture still draws one."""
    monkeypatch.setattr("midifaithful.training.metrics.MetricsLog.save_plot", lambda self: None)
