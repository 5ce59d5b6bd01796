"""`rooflens hardware`, from the command line and the editor, over a real worker."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rigs.lsp import PATIENCE, VSCODE_LIKE
from rigs.paths import SHARED
from rigs.stand_in_drivers import cuda_driver, uuid_of

REAL_GPUS = SHARED / "hardware/nvidia_gpus.csv"
COLUMNS = ("name", "compute_capability", "sm_count", "clock_mhz", "memory_clock_mhz", "bus_width_bits", "l2_bytes")
H100 = dict(zip(COLUMNS, ("NVIDIA H100 80GB HBM3", "9.0", 132, 1980, 2619, 5120, 50 << 20)))
T1000 = dict(zip(COLUMNS, ("NVIDIA T1000", "7.5", 14, 1395, 5001, 128, 1 << 20)))


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin/python"


@pytest.fixture
def with_gpus(cli, tmp_path, bare_python):
    """Neither torch nor any program of NVIDIA's is within reach."""

    def run(devices, *arguments, driver=(), **variables):
        env = {**os.environ, **cuda_driver(tmp_path / "lib", devices, **dict(driver)), "PATH": "/nowhere", **variables}
        return cli("hardware", *arguments, "--python", bare_python, env=env)

    return run


def peaks(device):
    return {(peak["name"], peak["origin"]): peak for peak in device["peaks"]}


def test_a_known_card_has_its_datasheet_and_another_only_what_follows_from_its_clocks(with_gpus):
    done = with_gpus([H100, T1000], "--json")
    known, other, cpu = done.json["devices"]
    assert done.returncode == 0 and "has no torch" in done.json["warnings"][0]
    bf16 = peaks(known)["bf16", "datasheet"]
    assert (known["card"], bf16["value"], bf16["ridge"]) == ("H100 SXM", 989.4, pytest.approx(295.3, abs=0.1))
    assert "NVIDIA" in bf16["source"] and cpu["id"] == "cpu"
    assert other["card"] is None and list(peaks(other)) == [("memory", "derived"), ("fp32", "derived")]
    printed = with_gpus([H100, T1000], "--device", "1").stdout
    assert "Not in the table" in printed and "160 GB/s" in printed and "H100" not in printed


@pytest.mark.skipif(not REAL_GPUS.exists(), reason="the real devices in ../shared/hardware are absent")
def test_real_devices_get_their_own_peaks_through_the_driver(with_gpus):
    rows = list(csv.DictReader(REAL_GPUS.open()))
    found = with_gpus(rows, "--json").json["devices"][:-1]
    assert [device["name"] for device in found] == [row["name"] for row in rows]
    for row, device in zip(rows, found):
        (memory,) = [peak["value"] for peak in device["peaks"] if peak["name"] == "memory"]
        assert memory == pytest.approx(int(row["memory_clock_mhz"]) * int(row["bus_width_bits"]) / 4000, rel=0.03)
        assert device["card"] is None or device["card"].split()[0].rstrip(",") in row["name"]


@pytest.mark.parametrize(("visible", "names"), [("1,0", [T1000, H100]), (f"GPU-{uuid_of(1)}", [T1000])])
def test_attributes_follow_the_visible_devices(with_gpus, visible, names):
    devices = with_gpus([H100, T1000], "attrs", "--json", CUDA_VISIBLE_DEVICES=visible).json["devices"][:-1]
    assert [device["attributes"]["multiprocessor_count"] for device in devices] == [each["sm_count"] for each in names]
    assert (devices[0]["id"], devices[0]["uuid"]) == ("cuda:0", uuid_of(1))


def test_attributes_in_the_terminal_with_what_they_imply(with_gpus):
    printed = with_gpus([H100], "attrs", "--device", "cuda", driver={"last_id": "300"}).stdout
    assert all(part in printed for part in ("attribute_300", "max_threads_per_block", "3,350 GB/s", "66.9 TFLOP/s"))


def test_a_missing_device_and_a_failing_driver_are_explained(with_gpus):
    done = with_gpus([H100], "attrs", "--device", "cuda:3", "--json")
    assert done.returncode == 2 and "cuda:0 (NVIDIA H100" in done.json["error"]
    assert "DRIVER_MISMATCH" in with_gpus([H100], "attrs", driver={"init_error": 803}).stderr


def test_occupancy(cli, with_gpus):
    done = cli("hardware", "occupancy", "--arch", "sm_90", "--block", 256, "--regs", 72, "--smem", 0, "--json")
    assert [done.json[key] for key in ("schema", "blocks_per_sm", "occupancy", "limited_by")] == [
        1,
        3,
        0.375,
        "registers",
    ]
    printed = with_gpus([H100], "occupancy", "--block", 256, "--regs", 32, "--smem", "100K").stdout
    assert "sm_90" in printed and "limited by shared memory" in printed and "would give 38%" in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--block 256 --regs 72", "no GPU here"),
        ("--arch sm_90 --block 256", "--regs"),
        ("--arch sm_90 --block 2048 --regs 32", "1 to 1024"),
        ("--arch gfx942 --block 256 --regs 32", "only for NVIDIA"),
        ("--arch sm_90 --block 256 --regs 32 --smem lots", "48K"),
    ],
)
def test_a_bad_launch(cli, arguments, cause):
    done = cli("hardware", "occupancy", *arguments.split(), "--json")
    assert done.returncode == 2 and cause in done.json["error"]


def test_the_list_has_the_users_cards_too(cli, tmp_path):
    (tmp_path / "hardware.toml").write_text('[cards."Mine"]\nnames = ["X1"]\ngbps = 12\n[cards."T4"]\nfp32 = 7\n')
    env = {**os.environ, "ROOFLENS_HOME": str(tmp_path)}
    cards = {card["name"]: card for card in cli("hardware", "list", "--json", env=env).json["cards"]}
    assert len(cards) > 20 and peaks(cards["Mine"])["memory", "user"]["value"] == 12
    assert all(peak["source"] for card in cards.values() for peak in card["peaks"])
    assert "7†" in cli("hardware", "list", env=env).stdout


def test_measuring_covers_each_level_and_thread_count_and_sets_the_roofs(cli, tmp_path):
    env = {**os.environ, "ROOFLENS_HOME": str(tmp_path), "OMP_NUM_THREADS": "2"}
    name = cli("hardware", "attrs", "--json", env=env).json["devices"][-1]["name"]
    (tmp_path / "hardware.toml").write_text(f'[cards."Here"]\nnames = ["{name}"]\ngbps = 100\nfp32 = 1\n')
    found = cli("hardware", "measure", "--json", env=env).json
    rows, most = found["bandwidth"], found["device"]["threads"]
    assert {row["op"] for row in rows} == {"copy", "scale", "add", "triad", "saxpy"}
    assert {row["threads"] for row in rows} == {1, most} and {"L1", "memory"} <= {row["level"] for row in rows}
    assert all(
        row["pct_theoretical"] == (pytest.approx(row["gbps"]) if row["level"] == "memory" else None) for row in rows
    )
    rates = {row["dtype"]: row for row in found["matmul"] if row["threads"] == most}
    assert rates["tf32"]["tflops"] is None and rates["bfloat16"]["tflops"] > 0
    assert rates["float32"]["pct_theoretical"] == pytest.approx(100 * rates["float32"]["tflops"])
    (cpu,) = cli("hardware", "--json", env=env).json["devices"]
    assert cpu["chosen"] and peaks(cpu)["float32", "measured"]["value"] == rates["float32"]["tflops"]


def test_the_editor_gets_the_same_json_and_a_page(connect):
    client = connect(capabilities={**VSCODE_LIKE, "window": {"showDocument": {"support": True}}})
    launch = {"action": "occupancy", "arch": "H100", "block": 256, "regs": 72, "show": False}
    assert client.execute("rooflens.hardware", launch).result(PATIENCE)["blocks_per_sm"] == 3
    (cpu,) = client.execute("rooflens.hardware").result(PATIENCE)["devices"]
    assert peaks(cpu)["float32", "measured"]["ridge"] > 0
    (shown,) = client.received("window/showDocument")
    assert cpu["name"] in Path(shown["uri"].removeprefix("file://")).read_text()
    assert "action" in client.execute("rooflens.hardware", {"action": "melt"}).result(PATIENCE)["error"]
