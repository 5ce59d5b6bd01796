"""The cache of files on a target."""

import contextlib
import random
import stat

from rigs.kernels import kernel
from rigs.targets import Relay
from rigs.versions import write

UNSENT = {
    ".env": "TOKEN=1",
    "id_rsa": "key",
    "data/train.bin": "data",
    "weights.pt": "data",
    "unrelated.py": "",
    "other/far.cu": "",
    ".venv/lib/helper.py": "",
}


def test_contents_travel_once_and_the_cache_is_private(bench, sshd, remote_python, tmp_path_factory, tmp_path):
    noise = "# " + random.Random(0).randbytes(200_000).hex()
    write(tmp_path, {**UNSENT, "helper.py": noise, "table.bin": random.Random(1).randbytes(3 << 20), "tuned.json": ""})
    cache = tmp_path_factory.mktemp("cache")
    text = kernel(
        "0",
        "assert os.path.getsize('table.bin') == 3 << 20 and not os.path.exists('tuned.json')",
        setup="import helper",
    )
    with contextlib.closing(Relay(sshd.port)) as link:
        bench.target, bench.include = sshd.target(remote_python, port=link.port, cache=str(cache), idle=2), ("*.bin",)

        def traffic(text):
            before = link.sent + link.received
            result = bench(text)
            assert result.status == "ok" and bench.sources[str(tmp_path / "helper.py")] == noise, result.message
            assert any("names tuned.json, which box was not sent" in note for note in result.notes)
            return link.sent + link.received - before

        assert traffic(text) > 3 << 20
        assert traffic(text) < 20_000 and traffic(f"{text}# an edit\n") < 60_000
        failed = bench(kernel("0", "open('weights.pt')"))
        assert "FileNotFoundError" in failed.message and "`include`" in failed.message
    (private,) = cache.iterdir()
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    assert {path.name for path in private.glob(f"trees/*/files{tmp_path}/*")} == {"k.py", "table.bin"}
