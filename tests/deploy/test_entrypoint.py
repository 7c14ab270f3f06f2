"""What deploy/entrypoint.sh hands to its command, under each shell. tests/command/test_enable.py has its work on /etc."""

import os
from pathlib import Path

import pytest
from harness import supplies
from harness.roots import COPY, ENTRYPOINT, FOLDER, Root, bind

pytestmark = pytest.mark.full

SHIPPED = f"{FOLDER}/libshmspill.so"
# Elasticsearch's images are configured by such names.
NO_SHELL_NAMES = {
    "discovery.type": "single-node",
    "my-option": "",
    "1st": 'it\'s "$(echo quoted)" \\ * a=b\nline.two=2\n',
    "-i": "\udcff é",
}
LIKE_THE_SCRIPTS_OWN = dict.fromkeys(("library", "folder", "list", "copy", "draft", "value", "reason", "words"), "mine")


@pytest.fixture(params=["dash", "bash", "busybox"])
def shell(request):
    """Debian's busybox also uses its own sed, cp and the rest."""
    return supplies.fetch("busybox") / "bin/busybox" if request.param == "busybox" else Path("/bin", request.param)


def root_with(box, shell, kind="overlay"):
    root = Root(box, kind)
    bind(shell, root.path / "sh")
    return root


def environment(root, *command):
    entries = root.ok(*command, "/bin/cat", "/proc/self/environ").stdout.split("\0")[:-1]
    return dict(entry.split("=", 1) for entry in entries)


@pytest.mark.parametrize("kind", ["overlay", "disk"], ids=["in a container", "on a host"])
@pytest.mark.parametrize("beside", ["library", "command", "both"])
def test_the_command_gets_the_library_and_every_variable(box, shell, kind, beside):
    root = root_with(box, shell, kind)
    if beside != "both":
        (root.shipped / {"library": "shmspill", "command": "libshmspill.so"}[beside]).unlink()
    given = {**NO_SHELL_NAMES, **LIKE_THE_SCRIPTS_OWN, "HOME": "/", "PATH": "/nowhere", "LD_PRELOAD": "libm.so.6"}
    start = "env", "-i", "--", *(f"{name}={value}" for name, value in given.items())
    wanted, seen = environment(root, *start), environment(root, *start, "/sh", ENTRYPOINT)
    assert set(wanted) == set(given)
    library = COPY
    if kind == "disk":
        library = (
            root.ok("env", "HOME=/", f"{FOLDER}/shmspill", "path").stdout.strip() if beside == "command" else SHIPPED
        )
        wanted["LD_PRELOAD"] += f":{library}"
    assert {name: seen[name] for name in seen if name not in ("PWD", "SHLVL", "_")} == wanted
    assert f" {library}\n" in root.ok(*start, "/sh", ENTRYPOINT, "/bin/cat", "/proc/self/maps").stdout


def test_a_plain_script_under_dash_drops_such_variables(box):
    assert "discovery.type" not in box.ok("dash", "-c", "exec env", env=NO_SHELL_NAMES).stdout


@pytest.mark.parametrize("env", [{}, NO_SHELL_NAMES], ids=["plain", "with variables to restore"])
def test_it_becomes_the_command_and_leaves_its_arguments_and_input_alone(box, shell, env):
    root = root_with(box, shell)
    (job := root.path / "lr=0.1").write_text('#!/bin/sh\n{ echo $$; printf "%s|" "$@"; cat; } >/seen; exit 7')
    job.chmod(0o755)
    (box.tmp / "input").write_text("input")
    with open(box.tmp / "input") as source:
        process = box.start(
            *root.inside("/sh", ENTRYPOINT, "/lr=0.1", "a=b", "", "$(x) 'y", "*"), env=env, stdin=source
        )
    assert process.wait() == 7 and (root.path / "seen").read_text() == f"{process.pid}\na=b||$(x) 'y|*|input"
    assert box.run(*root.inside("/sh", ENTRYPOINT, "no-such-program"), env=env).returncode == 127


def test_it_says_what_is_missing(box):
    root = Root(box)
    assert "no command" in box.fails(*root.inside(ENTRYPOINT))
    for name in "shmspill", "libshmspill.so":
        (root.shipped / name).unlink()
    assert f"{SHIPPED} is missing" in box.fails(*root.inside(ENTRYPOINT, "true"))
    assert set(root.files()) == {"hosts"}


@pytest.fixture
def musl():
    """Debian's musl, and a `cat` that is linked to it."""
    folder = supplies.fetch("musl")
    loader, lib = folder / "lib/ld-musl-x86_64.so.1", folder / "usr/lib/x86_64-linux-musl"
    compiler = "cc", "-nostdinc", "-nostdlib", f"-isystem{folder}/usr/include/x86_64-linux-musl", f"-L{lib}"
    flags = lib / "Scrt1.o", lib / "crti.o", loader, lib / "crtn.o", f"-Wl,-dynamic-linker,{loader}"
    return loader, supplies.build(Path(__file__).with_name("cat.c"), *flags, output="cat-musl", compiler=compiler)


def test_in_an_image_with_musl_it_exports_the_variable(box, musl):
    """musl does not read /etc/ld.so.preload."""
    root, (loader, cat) = Root(box), musl
    bind(loader, root.path / loader.relative_to("/"))
    bind(cat, root.path / "bin/cat")
    assert "ld-musl" in root.ok("/bin/cat", "/proc/self/maps").stdout
    done = root.ok(ENTRYPOINT, "printenv", "LD_PRELOAD")
    assert done.stdout == f"{SHIPPED}\n" and "glibc" in done.stderr and os.listdir(root.etc) == ["hosts"]
