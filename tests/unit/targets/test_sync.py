"""What a target is sent, and what it is not."""

import os
import shlex
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigs.bare_worker import bench_job
from rigs.targets import bare_python
from rigs.versions import write
from rooflens.errors import CannotRun
from rooflens.targets.artifacts import Artifacts
from rooflens.targets.sync import references
from rooflens.targets.sync.bundle import pack
from rooflens.targets.target import IncludePattern, SyncOptions
from rooflens.worker import protocol
from rooflens.worker.file_cache import blobs, tree
from rooflens.worker.protocol import transfer

UNSENT = {
    ".env": "TOKEN=1",
    "id_rsa": "key",
    "data/train.bin": "data",
    "weights.pt": "data",
    "unrelated.py": "",
    "other/far.cu": "",
    ".venv/lib/helper.py": "",
}


def sent(folder, files, path="k.py", include=(), buffers=None, **job):
    write(folder, {**UNSENT, **files})
    unsaved = {str(folder / name): text for name, text in (buffers or {}).items()}
    manifest = pack(
        bench_job(folder / path, unsaved, folder, **job),
        SyncOptions(tuple(map(IncludePattern, include))),
        "box",
    ).manifest
    return {os.path.relpath(each, folder) for each in manifest.files}


@pytest.mark.parametrize(
    "files",
    [
        {"k.py": "import a, b.c as d", "a.py": "def f():\n    from e import g", "b/c.py": "", "e.py": "import a"},
        {"k.py": "from p import (\n  a,  # one, (two)\n  b as c,\n)", "p/__init__.py": "", "p/a.py": "", "p/b.py": ""},
        {"k.py": "x = 1; import a\ntry: import b\nexcept: from c import \\\n d", "a.py": "", "b.py": "", "c/d.py": ""},
        {"k.py": "from p.q import m", "p/q/m.py": "from .. import n\nfrom .o import f", "p/n.py": "", "p/q/o.py": ""},
        {"k.py": "from p import (\n a,  # don't\n b)", "p/a.py": "", "p/b.py": ""},
        {"k.py": "import mylib.ops", "python/mylib/__init__.py": "", "python/mylib/ops.py": ""},
        {"k.py": "from p import *", "p/__init__.py": "__all__ = ['a']", "p/a.py": ""},
        {"k.py": "import pkg.ops", "src/pkg/__init__.py": "", "src/pkg/ops.py": ""},
        {"k.py": "sys.path.insert(0, here / 'lib')\nimport deep", "x/lib/deep.py": "import more", "x/lib/more.py": ""},
        {"k.py": "importlib.import_module('a.b')", "a/b.py": ""},
        {"k.py": "importlib.import_module(f'versions.{name}')", "versions/v1.py": "", "versions/v2.py": ""},
        {"k.py": "runpy.run_path(Path(__file__).parent / 'tools' / 'gen.py')", "tools/gen.py": ""},
        {"k.py": "type Alias[T] = list[T]\nimport a\ndef half(", "a.py": ""},
        {"k.py": "", "k.cu": '#include "inc/a.cuh"', "inc/a.cuh": '#include "b.inl"', "inc/b.inl": "", "k.h": ""},
        {"k.py": "load('e', [os.path.join(here, 'csrc', 'e.cu')])", "csrc/e.cu": "#include <cute/t.hpp>", "third/include/cute/t.hpp": ""},
        {"k.py": "load('e', glob.glob('csrc/*.cpp'))", "csrc/a.cpp": "", "csrc/b.cpp": ""},
        {"k.py": "load_inline('e', '''\n#include \"common.h\"\n''')", "include/common.h": ""},
        {"k.py": b"\xef\xbb\xbfimport a\r\nimport b\r\n", "a.py": "", "b.py": ""},
    ],
    ids=lambda files: str(files["k.py"])[:40],
)  # fmt: skip
def test_the_code_that_a_kernel_reaches_and_nothing_else(tmp_path, files):
    assert sent(tmp_path, files) == files.keys()


def test_a_kernel_in_a_package_and_open_files_that_it_does_not_use(tmp_path):
    files = {"p/__init__.py": "from . import setup", "p/setup.py": "", "p/q/__init__.py": "", "p/q/k.py": ""}
    buffers = {"p/q/k.py": "import p.new", "p/new.py": "", "notes.py": "PASSWORD = 1"}
    assert sent(tmp_path, files, "p/q/k.py", buffers=buffers) == {*files, "p/new.py"}


def test_naming_or_linking_to_a_secret_does_not_send_it(tmp_path):
    write(tmp_path, {"outside/key": "key", "outside/x.json": ""})
    write(root := tmp_path / "project", {"configs/a.json": ""})
    for name in ("a.h", "configs/b.json"):
        (root / name).symlink_to(tmp_path / "outside/key")
    files = {"k.py": "open('.env'); torch.load('weights.pt')", "k.cu": '#include ".env"\n#include "../outside/key"'}
    secrets = {"configs/.env": "", "configs/tls.pem": "", "configs/credentials.json": "", "configs/hf_token.txt": ""}
    kept = {"configs/a.json": "", "configs/tokenizer.json": ""}
    assert sent(root, {**files, **secrets, **kept}, include=("configs", "*.json", "id_*")) == {*files, *kept}
    write(root, {"secrets.h": "", ".old.cu": "", "deploy/secrets_config.py": ""})
    assert sent(root, {**files, "k.py": "f'{name}_config.py'"}) == files.keys()
    assert ".env" in sent(root, files, include=(".env",))  # only its very name does
    for pattern in ("../outside/*", str(tmp_path / "outside/x.json")):
        with pytest.raises(CannotRun, match="leaves the project"):
            sent(root, files, include=(pattern,))


def test_an_editable_install_leads_into_the_project_and_a_vendored_copy_does_not(tmp_path):
    python = bare_python(tmp_path / "venv", torch=False)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    write(packages, {"mine.pth": f"{tmp_path}/p/lib", "theirs/__init__.py": ""})
    write(root := tmp_path / "p", {"k.py": "import mine, theirs", "lib/mine.py": "", "vendor/theirs/__init__.py": ""})
    manifest = pack(bench_job(root / "k.py"), SyncOptions((), python), "box").manifest
    assert manifest.files.keys() == {f"{root}/k.py", f"{root}/lib/mine.py"} and f'{root}/lib"]' in manifest.job


@pytest.mark.parametrize(
    ("text", "name", "include"),
    [
        ("import _fast", "_fast.cpython-311-x86_64-linux-gnu.so", ()),
        ("here / 'configs' / 'tuned.json'", "configs/tuned.json", ()),
        ("f'E={E},N={N}.json'", "configs/E=8,N=64.json", ()),
        ("", "configs/credentials.json", ("configs",)),
    ],
)
def test_a_file_that_the_code_may_miss_gets_a_note(tmp_path, text, name, include):
    write(tmp_path, {"k.py": text, name: ""})
    job = bench_job(tmp_path / "k.py")
    include = tuple(map(IncludePattern, include))
    (note,) = pack(job, SyncOptions(include), "box").notes
    assert (
        name in note
        and "not sent" in note
        and pack(job, SyncOptions((*include, IncludePattern(name))), "box").notes == []
    )


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("python -m pytest t/test_a.py::test_b", {"t/test_a.py": "", "t/conftest.py": "", "conftest.py": ""}),
        ("bash -c 'A=1 python a.py --data data/train.bin'", {"a.py": "import b", "b.py": ""}),
        ("sh run.sh", {"run.sh": "python tools/a.py", "tools/a.py": ""}),
        ("python -m pkg", {"pkg/__main__.py": ""}),
        ("python -c 'import a'", {"a.py": ""}),
    ],
)
def test_a_command_brings_the_source_that_it_names(tmp_path, command, files):
    write(tmp_path, {**UNSENT, **files})
    job = protocol.ProfileJob(
        "torch", [], [], protocol.SourceTree(str(tmp_path), str(tmp_path)), None, shlex.split(command)
    )
    assert {os.path.relpath(each, tmp_path) for each in pack(job, SyncOptions(), "box").manifest.files} == files.keys()


def test_an_earlier_version_brings_only_what_it_uses(tmp_path):
    write(tmp_path, {"k.py": "import new", "new.py": "", "same.py": "same"})
    texts = {"k.py": "import old, same", "old.py": "old", ".env": "OLD_TOKEN=1", "unrelated.py": "unrelated"}
    buffers = {str(tmp_path / name): text for name, text in texts.items()}
    bundle = pack(bench_job(tmp_path / "k.py", buffers, past=True), SyncOptions(), "box")
    digests = [*bundle.manifest.texts, *bundle.manifest.files.values()]
    assert set(map(bundle.text, digests)) == {"import old, same", "old", "same"} and "TOKEN" not in bundle.manifest.job


@given(st.lists(st.sampled_from([*"\"'#(),.;:\\\n *a{", "import ", "from ", "#include <", "\0", "é"]), max_size=60))
def test_any_text_can_be_searched(pieces):
    found = references.in_python("".join(pieces) + "\n)\n\nimport last\n")
    assert references.Import(0, ("last",)) in found.imports or "(" in pieces


def test_a_job_cannot_write_outside_the_folder_for_its_files(tmp_path):
    artifacts = Artifacts(tmp_path / "into")
    for name in ("../escaped", f"{tmp_path}/escaped", "a/whole"):
        artifacts.add(transfer.FileChunk(name, "eA==", True))
    artifacts.add(transfer.FileChunk("half", "eA==", False))
    artifacts.close()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / "into/a/whole"]


class TestOnTheTarget:
    @pytest.fixture(autouse=True)
    def _depot(self, tmp_path):
        self.blobs, self.trees = blobs.Blobs(str(tmp_path / "blobs")), str(tmp_path / "trees")

    def lay_out(self, files, keep=False):
        digests = {path: blobs.hashlib.sha256(data).hexdigest() for path, data in files.items()}
        for path, digest in digests.items():
            self.blobs.add(digest, [files[path]])
        claimed = tree.Tree(self.trees, "/p", self.trees)
        claimed.lay_out(transfer.JobManifest("", "/p", digests), self.blobs, lambda: None)
        if not keep:
            claimed.close()
        return Path(claimed.prefix, "p")

    def test_a_build_sees_new_contents_as_new_and_the_same_as_old(self):
        file = self.lay_out({"/p/k.cu": b"a"}) / "k.cu"
        first = file.stat().st_mtime_ns
        time.sleep(0.02)
        assert not self.lay_out({}).exists()
        assert (self.lay_out({"/p/k.cu": b"a"}) / "k.cu").stat().st_mtime_ns == first
        self.lay_out({"/p/k.cu": b"b"})
        assert (self.lay_out({"/p/k.cu": b"a"}) / "k.cu").stat().st_mtime_ns > first
        file.write_bytes(b"a job wrote this")
        assert (self.lay_out({"/p/k.cu": b"a"}) / "k.cu").read_bytes() == b"a"

    def test_two_windows_never_share_files_that_are_in_use(self):
        one, other = self.lay_out({"/p/k.py": b"1"}, keep=True), self.lay_out({"/p/k.py": b"2"})
        assert ((one / "k.py").read_bytes(), (other / "k.py").read_bytes()) == (b"1", b"2")

    def test_what_is_old_or_too_much_is_pruned_and_what_is_garbled_is_refused(self, tmp_path, monkeypatch):
        self.lay_out({"/p/old": b"o", "/p/big": b"b" * 100, "/p/new": b"n" * 10})
        monkeypatch.setattr(blobs, "KEPT_BYTES", 50)
        for path in [*(tmp_path / "blobs").iterdir(), *(tmp_path / "trees").iterdir()]:
            days = {10: 0.5, 100: 1}.get(path.stat().st_size, 15)
            os.utime(path, (time.time() - days * 86400,) * 2)
        self.blobs.prune()
        tree.prune(self.trees)
        with pytest.raises(blobs.DigestMismatch):
            self.blobs.add("0" * 64, [b"other"])
        assert [path.read_bytes() for path in (tmp_path / "blobs").iterdir()] == [b"n" * 10]
        assert not any(path.is_dir() for path in (tmp_path / "trees").iterdir())
