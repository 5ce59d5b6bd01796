"""The editor's documents."""

from pathlib import Path

from rooflens.lsp.documents import path_of


def test_spellings_of_a_uri_are_one_document():
    assert path_of("file:///C:/a%20b/k.py") == path_of("file:///c%3A/a%20b/k.py") == Path("/c:/a b/k.py")
