"""The loader for scripts that time themselves with `triton.testing`."""

from rooflens.worker.loading.script.files import load

__all__ = ["load"]
