"""Maps a manifest to a job with this machine's paths, and maps that job's events back to the editor's paths."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator

from rooflens.worker import protocol
from rooflens.worker.common.source_text import decode_source
from rooflens.worker.failures import SetupError
from rooflens.worker.file_cache import tree
from rooflens.worker.file_cache.blobs import Blobs, DigestMismatch, private_folder
from rooflens.worker.protocol import transfer
from rooflens.worker.supervisor.link import DaemonLink

_BLOB = re.compile(f'"{transfer.BLOB}([0-9a-f]{{64}})"')
_SOURCE = b'{"type": "Source"'


class TransferCancelled(Exception):
    """The job was cancelled, or the link lost, before its files were here."""


class JobFiles:
    """One job's files, in place until this is closed."""

    def __init__(self, link: DaemonLink, home: str) -> None:
        self._link = link
        self._home = home
        self._tree: tree.Tree | None = None
        self._files: dict[str, str] = {}
        self._texts: dict[str, str] = {}  # digests, by text

    def accept(self, manifest: transfer.JobManifest) -> protocol.Command:
        named = self._link.config.cache if self._link.config else None
        folder = named or "the cache"
        try:
            folder = private_folder(named, os.path.join(self._home, "cache"))
            self._blobs, trees = Blobs(os.path.join(folder, "blobs")), os.path.join(folder, "trees")
            if missing := self._blobs.missing([*manifest.files.values(), *manifest.texts]):
                self._blobs.prune()
                tree.prune(trees)
                self._link.send(transfer.MissingFiles(missing))
                for digest in missing:
                    self._blobs.add(digest, self._parts())
            self._tree = tree.Tree(trees, manifest.root, self._home)
            self._tree.lay_out(manifest, self._blobs, lambda: self._link.wait(seconds=0))
            self._files = manifest.files
            job = manifest.job.replace(transfer.TREE, _in_json(self._tree.prefix))
            return protocol.decode_command(_BLOB.sub(self._text, job).encode())
        except DigestMismatch:
            raise SetupError("Sending files failed: one changed on the way. Run it again.") from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise SetupError(
                f"Sending files failed: {folder} cannot take them ({error.strerror}). "
                "Free some space there, or name another folder with `cache` in targets.toml."
            ) from error

    def outward(self, line: bytes) -> bytes:
        if self._tree is None:
            return line
        line = line.replace(_in_json(self._tree.prefix).encode(), b"")
        if line.startswith(_SOURCE):
            source = json.loads(line)
            if digest := self._texts.get(source["text"]) or self._as_sent(source["path"], source["text"]):
                return protocol.encode(transfer.UnchangedSource(source["path"], digest))
        return line

    def close(self) -> None:
        if self._tree:
            self._tree.close()

    def _as_sent(self, path: str, text: str) -> str | None:
        with contextlib.suppress(KeyError, OSError):
            if decode_source(self._blobs.read(self._files[path])) == text:
                return self._files[path]
        return None

    def _text(self, found: re.Match[str]) -> str:
        text = decode_source(self._blobs.read(found[1]))
        self._texts[text] = found[1]
        return json.dumps(text)

    def _parts(self) -> Iterator[bytes]:
        """Yields the chunks of the next file. Files arrive in the order in which they were requested."""
        while True:
            while not self._link.requests and not self._link.closed:
                self._link.wait()
            chunk = self._link.requests.pop(0) if self._link.requests else None
            if not isinstance(chunk, transfer.FileChunk):
                raise TransferCancelled
            yield chunk.content()
            if chunk.last:
                return


def _in_json(text: str) -> str:
    return json.dumps(text)[1:-1]
