"""Defining targets, the command that starts a worker on one, and several at once."""

import csv
import os
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rigs.kernels import kernel
from rigs.targets import HERE, write_targets
from rigs.versions import spinning, write
from rooflens.config.settings import Settings
from rooflens.errors import CannotRun
from rooflens.service.options import resolve_options
from rooflens.targets import launch
from rooflens.targets.definitions import Definitions
from rooflens.targets.ssh import config
from rooflens.targets.target import Target

WORDS = st.lists(st.sampled_from([*" '\"$()`;&|*?!\\\n#é-", "$(echo no)"]), min_size=1, max_size=8).map("".join)


def test_add_list_and_complete(cli, home, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path, {".ssh/config": "Include more/*\nHost gpu-box *.lan\n", ".ssh/more/a": 'host=pod "old box" # no\n'})
    write(home, {"targets.toml": "\ufeff# mine\r\n[broken]\r\nhots = 'x'"})
    assert cli("targets", "add", "gpu-box").returncode == 0
    assert cli("targets", "add", "a.cluster", "--launcher", "srun -J 'a b'", "--setup", 'echo "$(x)"').returncode == 0
    assert "already" in cli("targets", "add", "gpu-box", "--json").json["error"]
    listed = cli("targets", "list", "--json").json
    local, broken, box, cluster = listed["targets"]
    assert (local["name"], box["host"], box["python"]) == ("local", "gpu-box", "python3")
    assert (cluster["launcher"], cluster["setup"], cluster["host"]) == (["srun", "-J", "a b"], 'echo "$(x)"', None)
    assert "Did you mean host?" in broken["error"] and listed["ssh_hosts"] == ["pod", "old box"]
    assert "# mine" in (home / "targets.toml").read_text() and config.aliases()[0] == "gpu-box"
    for words in ("rooflens bench k.py --target g", "rooflens targets check g"):
        asked = {"_ROOFLENS_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        assert cli(env={**os.environ, **asked}).stdout == "gpu-box\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("host = 'x'", "belongs to no target"),
        ("[box]\nport = 22", "no `host`"),
        ("[box]\nhost = 'x'\nport = 0", "port"),
        ("[box]\nhost = '-oProxyCommand=x'", "no flags"),
        ("[box]\nhost = 'ssh -p 22 x'", "no flags"),
        ("[box]\nlauncher = [1]", "launcher"),
        ("[box]\nlauncher = 'srun \"'", "closing quotation"),
        ("[box.lan]\nhost = 'x'", r'\["box.lan"\]'),
        ("[bx]\nhost = 'x'", "Did you mean bx"),
        ("format = 2", "Upgrade"),
        ("[box", "not TOML"),
    ],
)
def test_mistakes_in_the_file(tmp_path, text, expected):
    write(tmp_path, {"targets.toml": text})
    with pytest.raises(CannotRun, match=expected):
        Definitions(tmp_path / "targets.toml").target("box", "python")


def test_a_project_may_name_a_target_and_cannot_define_one(home, tmp_path):
    write(tmp_path, {"pyproject.toml": "[tool.rooflens]\ntarget = 'box'\n[tool.rooflens.box]\nlauncher = ['evil']"})
    write(tmp_path, {"targets.toml": "[box]\nlauncher = ['evil']"})
    with pytest.raises(CannotRun, match=r"There is no target 'box'.*rooflens targets add"):
        resolve_options(tmp_path, None)
    write(home, {"targets.toml": "[box]\nhost = 'gpu'"})
    (options,) = resolve_options(tmp_path, "/the/editors/python")
    assert options.target == Target("box", "python3", "gpu")
    assert resolve_options(tmp_path, None, Settings(target="local"))[0].target.name == "local"


@pytest.mark.parametrize(
    ("launcher", "python", "shares_this_machine"),
    [
        ("srun -p gpu --gres=gpu:1", "/here/python", False),
        ("srun --gres=gpu:1 apptainer exec a.sif", "python3", False),
        ("srun --container-image=torch", "python3", False),
        ("conda run -n torch", "python3", False),
        ("sudo docker exec -i dev", "python3", True),
    ],
)
def test_what_a_launcher_implies(tmp_path, launcher, python, shares_this_machine):
    write(tmp_path, {"targets.toml": f"[box]\nlauncher = '{launcher}'"})
    target = Definitions(tmp_path / "targets.toml").target("box", "/here/python")
    assert (target.python, target.machine == HERE.machine) == (python, shares_this_machine)


@settings(max_examples=25)
@given(WORDS, st.booleans())
@example("~/$(x) y", True)
def test_a_launchers_words_arrive_as_they_are(tmp_path_factory, word, beyond_ssh):
    folder = tmp_path_factory.mktemp("words")
    write(folder, {"ssh": '#!/bin/sh\nshift 3\nexec sh -c "$*"\n', "show": '#!/bin/sh\nprintf "<%s>" "$1"\n'})
    for name in ("ssh", "show"):
        (folder / name).chmod(0o700)
    launcher = (*[f"{folder}/ssh", "-vp", "22", "host"] * beyond_ssh, f"{folder}/show", word)
    command = launch.command(Target("box", "python3", launcher=launcher))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        said = b""
        while not said.endswith(b">"):
            said += process.stdout.read1()
        os.killpg(process.pid, 9)
    assert said.decode().endswith(f"launcher\n<{word}>")


def test_setup_runs_before_a_scheduler_and_inside_a_container(tmp_path):
    write(
        tmp_path,
        {"docker": '#!/bin/sh\nshift 3\nexec env -i PATH="$PATH" "$@"\n', "python": '#!/bin/sh\necho "<$A>"\n'},
    )
    write(tmp_path, {"bin/srun": '#!/bin/sh\nexec "$@"\n'})
    for name in ("docker", "python", "bin/srun"):
        (tmp_path / name).chmod(0o700)
    for launcher in (("srun",), (f"{tmp_path}/docker", "exec", "-i", "box")):
        target = Target(
            "box", "~/python", setup=f"export A=set HOME={tmp_path} PATH={tmp_path}/bin:$PATH", launcher=launcher
        )
        with subprocess.Popen(
            launch.command(target), stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        ) as process:
            assert process.stdout.read().endswith(b"<set>\n")
            os.killpg(process.pid, 9)


def test_several_targets_run_at_once_each_with_its_own_history(cli, home, sshd, remote_python, tmp_path):
    dead = Target("dead", sys.executable, launcher=("false",))
    # Neither starts until the other is starting.
    meet = f"touch {tmp_path}/$SIDE; until [ -e {tmp_path}/a -a -e {tmp_path}/b ]; do sleep 0.05; done"
    a = sshd.target(remote_python, "a", setup=f"export SIDE=a; {meet}")
    write_targets(
        home, a, Target("b", remote_python, setup=f"export SIDE=b; {meet}", launcher=("env",), cache=str(home)), dead
    )
    text = spinning(
        "SLOW if os.environ['SIDE'] == 'b' else 200", options="bytes_per_call=0, flops_per_call=0", setup="SLOW = 200"
    )
    write(tmp_path, {"k.py": text + kernel("0", "return x").replace("def k(", "def other(")})
    done = cli("bench", "k.py", "--target", "a", "--target", "b", "--target", "dead", "--json", "--csv", "out.csv")
    assert done.returncode == 2 and done.json["error"].startswith("dead: The launcher false")
    assert [(each["name"], each["target"]) for each in done.json["results"]] == [
        (k, t) for k in ("k", "other") for t in "ab"
    ]
    assert [row["target"] for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())] == [*"abab"]
    write(tmp_path, {"k.py": text.replace("SLOW = 200", "SLOW = 400")})
    done = cli("bench", "k.py", "--target", "a", "--target", "b")
    on_a, on_b = (line for line in done.stdout.splitlines() if line.startswith("k  "))
    assert done.returncode == 1 and " a " in on_a and "slower" not in on_a and "slower" in on_b
    assert cli("baseline", "accept", "k.py::k", "--target", "b", "--json").json["changed"] == 1
    standings = cli("baseline", "show", "k.py::k", "--json").json["baselines"]
    found = {each["target"]: (each["baseline"]["kind"], len(each["history"])) for each in standings}
    assert found == {"a": ("best", 2), "b": ("accepted", 2)}
    done = cli("hardware", "attrs", "--target", "a", "--target", "dead", "--json")
    assert [(each["target"], bool(each["devices"])) for each in done.json["targets"]] == [("a", True), ("dead", False)]


KEPT = '# mine\nformat = 1\n\n["a.b"]  # old\nhost = "a"  # at home\nsetup = "x"\n\n# the cluster\n[c]\nhost = "c"\n'


@pytest.mark.parametrize("saved", [KEPT, "\ufeff" + KEPT.replace("\n", "\r\n")])
def test_editing_and_removing_keep_the_rest_of_the_file(tmp_path, saved):
    (path := tmp_path / "targets.toml").write_bytes(saved.encode())
    path.chmod(0o600)
    with pytest.raises(CannotRun, match="no flags"):
        Definitions(path).change("a.b", {"host": "-oProxyCommand=x"})
    assert path.read_bytes() == saved.encode()
    Definitions(path).change("a.b", {"host": 'b"\\', "setup": "", "launcher": ["srun", "-p", "a b"]})
    target = Definitions(path).target("a.b", "python")
    assert (target.host, target.setup, target.launcher) == ('b"\\', None, ("srun", "-p", "a b"))
    assert all(comment in path.read_text() for comment in ("# mine", "# old", "# at home", "# the cluster"))
    assert path.read_text().index("launcher") < path.read_text().index("# the cluster")
    with pytest.raises(CannotRun, match="would run on this machine"):
        Definitions(path).change("c", {"host": ""})
    Definitions(path).remove("a.b")
    assert path.read_text() == '# mine\nformat = 1\n\n# the cluster\n[c]\nhost = "c"\n'
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "text",
    [
        'a = { host = "a" }\n',
        'a.host = "a"\n',
        'a.host = "a"\na.port = 2\n',
        '[ a ]\nhost = "a"\n[a.b]\nx = 1\n',
        '[a.b]\nhost = "a"\n',
    ],
)
def test_a_target_is_removed_however_it_was_written(tmp_path, text):
    (path := tmp_path / "targets.toml").write_text(text + '# about c\n[c]\nhost = "c"')
    Definitions(path).remove("a")
    assert "# about c\n[c]" in path.read_text()
    assert Definitions(path).names == ["c"] and Definitions(path).target("c", "python").host == "c"


def test_edit_and_remove_from_the_command_line(cli, home):
    write_targets(home, Target("box", "python3", "box"))
    assert (
        cli("targets", "edit", "box", "--python", "/opt/python", "--json").json["targets"][1]["python"] == "/opt/python"
    )
    assert "Did you mean box?" in cli("targets", "remove", "bx").stderr
    assert "Removed box" in cli("targets", "remove", "box").stdout and "box" not in (home / "targets.toml").read_text()
