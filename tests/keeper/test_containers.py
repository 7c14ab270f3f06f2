"""A name lasts while any container that has opened it is running.

Most containers here are pid namespaces, which end with their one process. The last test uses Docker's.
"""

import errno
import json
import os
import stat

import pytest
from harness import COMMAND, LIBRARY, MIB, docker
from harness.box import ALWAYS, AMPLE, PRELOAD, SHM, backing_of, eventually, open_files, warnings

ALICE, BOB, CAROL = 1001, 1002, 1003
CREATE = os.O_CREAT | os.O_RDWR
USERS = {"same user": (None, None), "two users": (ALICE, BOB)}

for_both_kinds_of_pod = pytest.mark.parametrize("users", USERS.values(), ids=USERS)
natively_too = pytest.mark.parametrize("where", ["native", "memfd"])


def env_for(box, where):
    box.shm(AMPLE if where == "native" else "64m")
    return {} if where == "native" else box.backing(where)


def produce(container, where="memfd", mode=0o666, name="frames"):
    container.umask(0)
    fd = container.make(name, b"first", 100 * MIB, mode)
    assert backing_of(container.where(fd)) == where
    return fd


def outlive_the_producer(box, users, where="memfd", mode=0o666):
    """Returns the environment and a consumer that has read the name, after the producer's container has ended."""
    env = env_for(box, where)
    producer, consumer = (box.peer_in_other_container(env, user) for user in users)
    produce(producer, where, mode)
    assert consumer.contents("frames") == b"first"
    producer.exit()
    return env, consumer


@natively_too
@for_both_kinds_of_pod
def test_a_restarted_producer_gets_the_memory_that_its_consumer_maps(box, where, users):
    env = env_for(box, where)
    producer, consumer = (box.peer_in_other_container(env, user) for user in users)
    produce(producer, where)
    mapping = consumer.map_in(consumer.shm_open("frames"))
    for restart in b"1", b"2":
        producer.exit()
        producer = box.peer_in_other_container(env, users[0])
        assert producer.errno_of("make", "frames") == errno.EEXIST
        fd = producer.shm_open("frames", CREATE)
        producer.ftruncate(fd, 100 * MIB)
        producer.poke(producer.map_in(fd), 5, restart)
        assert consumer.peek(mapping, 0, 6) == b"first" + restart and producer.stderr() == ""


@natively_too
@for_both_kinds_of_pod
@pytest.mark.parametrize("first", [0, 1], ids=["producer first", "consumer first"])
def test_containers_that_restart_in_turn_pass_a_name_on(box, where, users, first):
    """Only short-lived processes open it, so nothing but their containers can keep it."""
    env = env_for(box, where)
    pod = [box.peer_in_other_container(env, user) for user in users]
    pod[0].close(produce(pod[0], where))
    read = 'test "$(head -c5 /dev/shm/frames)" = first'
    assert pod[1].system(read) == 0
    for turn in (first, 1 - first) * 2:
        pod[turn].exit()
        pod[turn] = box.peer_in_other_container(env, users[turn])
        assert pod[turn].system(read) == 0 and pod[turn].stderr() == "", pod[turn].stderr()


@natively_too
@for_both_kinds_of_pod
def test_a_name_whose_creator_has_gone_is_still_a_file(box, where, users):
    env, consumer = outlive_the_producer(box, users, where)
    producer = box.peer_in_other_container(env, users[0])
    producer.rename("/dev/shm/frames", "/dev/shm/renamed")
    producer.link("/dev/shm/renamed", "/dev/shm/linked")
    producer.chmod("/dev/shm/linked", 0o646)
    producer.truncate("/dev/shm/linked", 200 * MIB)
    for container in producer, consumer:
        about = container.lstat("/dev/shm/renamed")
        assert (about.st_mode, about.st_uid, about.st_size) == (stat.S_IFREG | 0o646, users[0] or 0, 200 * MIB)
        assert about.st_nlink == container.fstat(container.shm_open("linked")).st_nlink == 2
        assert sorted(container.listdir("/dev/shm")) == ["linked", "renamed"]


@for_both_kinds_of_pod
def test_no_sweep_takes_a_name_that_another_container_keeps(box, users):
    env, consumer = outlive_the_producer(box, users)
    (segment,) = json.loads(box.ok(COMMAND, "status", "--json").stdout)["segments"]
    assert (segment["name"], segment["state"], segment["size"]) == ("/dev/shm/frames", "live", 100 * MIB)
    box.ok(COMMAND, "clean")
    # A keeper's start sweeps too.
    producer = box.peer_in_other_container(env, users[0])
    produce(producer, name="other")
    assert producer.contents("frames") == consumer.contents("frames") == b"first"


@natively_too
def test_a_kept_name_gives_nobody_what_its_mode_denies(box, where):
    env, bob = outlive_the_producer(box, (ALICE, BOB), where, mode=0o644)
    alice, carol = (box.peer_in_other_container(env, user) for user in (ALICE, CAROL))
    for other in bob, carol:
        assert other.contents("frames") == b"first"
        for flags in os.O_WRONLY, os.O_RDWR, os.O_RDONLY | os.O_TRUNC:
            assert other.errno_of("shm_open", "frames", flags) == errno.EACCES
        assert other.errno_of("truncate", "/dev/shm/frames", 0) == errno.EACCES
        for call, *more in ("chmod", 0o666), ("rename", "/dev/shm/mine"), ("unlink",):
            assert other.errno_of(call, "/dev/shm/frames", *more) == errno.EPERM

    alice.chmod("/dev/shm/frames", 0o600)
    assert [each.errno_of("contents", "frames") for each in (alice, bob, carol)] == [0, errno.EACCES, errno.EACCES]


def test_the_user_of_a_keeper_cannot_write_what_it_keeps_for_another(box):
    """Bob may open his own keeper's descriptors through /proc."""
    outlive_the_producer(box, (ALICE, BOB), mode=0o644)
    (keeper,), bob = box.keepers(), box.peer({}, user=BOB)
    descriptors = (f"/proc/{keeper}/fd/{number}" for number in os.listdir(f"/proc/{keeper}/fd"))
    (path,) = (path for path in descriptors if os.path.isfile(path))
    assert bob.read(bob.open(path, os.O_RDONLY), 5) == b"first"
    assert (bob.errno_of("open", path, os.O_RDWR), bob.errno_of("chmod", path, 0o666)) == (errno.EACCES, errno.EPERM)


def test_a_kept_name_in_a_closed_folder_stays_closed(box):
    env = {**PRELOAD, "SHMSPILL_NAMES": "**"}
    alice, backup = box.peer_in_other_container(env, ALICE), box.peer_in_other_container(env)
    assert alice.system("umask 022; mkdir -m 700 /dev/shm/hers; echo secret >/dev/shm/hers/a") == 0
    assert (SHM / "hers/a").is_symlink() and backup.system("grep -q secret /dev/shm/hers/a") == 0
    alice.exit()
    assert box.ok("cat", SHM / "hers/a", env=env, user=ALICE).stdout == "secret\n"
    assert "Permission denied" in box.fails("cat", SHM / "hers/a", env=env, user=BOB)
    # Without the library, Bob sees the hidden entries too. He then tries all that he has seen, both ways.
    seen = box.run("find", SHM, user=BOB).stdout.splitlines()
    for variables in {}, env:
        assert "secret" not in box.run("grep", "-Rsh", "-D", "skip", ".", *seen, env=variables, user=BOB).stdout


@for_both_kinds_of_pod
@pytest.mark.parametrize("remover", [PRELOAD, {}], ids=["preloaded", "plain"])
@pytest.mark.parametrize("producer_has", ["stayed", "restarted"])
def test_the_memory_is_freed_when_the_name_and_its_last_user_are_gone(box, users, remover, producer_has):
    producer, consumer = (box.peer_in_other_container(PRELOAD, user) for user in users)
    producer.close(produce(producer))
    fd = consumer.shm_open("frames")
    if producer_has == "restarted":
        producer.exit()
        producer = box.peer_in_other_container(PRELOAD, users[0])
    assert producer.contents("frames") == b"first"
    assert eventually(lambda: len(box.held()) == 2)

    box.ok("rm", SHM / "frames", env=remover, user=users[0])
    assert eventually(lambda: not box.held())
    assert consumer.pread(fd, 5, 0) == b"first" and consumer.fstat(fd).st_nlink == 0
    consumer.close(fd)
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))
    assert [path for pid in pids for path in open_files(pid) if path.startswith("/memfd:")] == []


@for_both_kinds_of_pod
def test_nothing_remains_of_a_name_that_was_passed_on(box, users):
    env, _ = outlive_the_producer(box, users)
    producer = box.peer_in_other_container(env, users[0])
    assert producer.contents("frames") == b"first"
    producer.shm_unlink("frames")
    box.assert_nothing_remains()


def test_a_container_that_opens_a_name_often_keeps_it_once(box):
    _, consumer = outlive_the_producer(box, USERS["same user"])
    assert consumer.evaluate("{contents('frames') for _ in range(200)}") == {b"first"}
    assert len(box.held()) == len(box.keepers()) == 1


def test_nccls_names_still_go_with_their_creator(box):
    creator, other = box.peer(PRELOAD | ALWAYS), box.peer_in_other_container()
    produce(creator, name="nccl-shm-send-a")
    assert other.contents("nccl-shm-send-a") == b"first"
    creator.exit()
    assert eventually(lambda: not box.held() and not (SHM / "nccl-shm-send-a").is_symlink())


@pytest.mark.parametrize("loss", ["every container ended", "its spill file was removed"])
@pytest.mark.parametrize("call", ["shm_open", "open"])
@pytest.mark.parametrize("flags", [os.O_RDWR, CREATE, CREATE | os.O_EXCL], ids=["open", "create", "create anew"])
def test_whoever_opens_or_replaces_a_name_whose_memory_is_gone_is_told_once(box, loss, call, flags):
    if loss == "every container ended":
        env, consumer = outlive_the_producer(box, USERS["same user"])
        consumer.exit()
    else:
        env = box.backing("tmpfs")
        produce(box.peer(env), "tmpfs")
        (SHM / "frames").resolve().unlink()
    late, name = box.peer_in_other_container(env), "frames" if call == "shm_open" else "/dev/shm/frames"
    assert late.errno_of(call, name, flags) == (0 if flags & os.O_CREAT else errno.ENOENT)
    late.shm_open("frames", CREATE)
    assert late.contents("frames") == b""
    (line,) = late.stderr().splitlines()
    assert line.startswith("shmspill: /dev/shm/frames ") and "gone" in line


def test_a_restarted_container_that_sweeps_a_lost_name_away_says_so(box):
    """It spills another name first, so its later open finds nothing to tell about."""
    _, consumer = outlive_the_producer(box, USERS["same user"])
    consumer.exit()
    late = box.peer_in_other_container()
    produce(late, name="other")
    assert late.errno_of("shm_open", "frames") == errno.ENOENT
    (line,) = late.stderr().splitlines()
    assert line.startswith("shmspill: /dev/shm/frames ") and "gone" in line


@pytest.mark.outside
@pytest.mark.parametrize("users", [(0, 0), (ALICE, BOB)], ids=USERS)
def test_two_docker_containers_restart_in_turn(containers, users):
    sandbox = containers.start(("--ipc", "shareable"), "sleep", "inf")
    preload = "-v", f"{LIBRARY}:/libshmspill.so:ro", "-e", "LD_PRELOAD=/libshmspill.so"
    pod = producer, consumer = [
        containers.start(("--ipc", f"container:{sandbox}", "--user", f"{user}:{user}", *preload), "sleep", "inf")
        for user in users
    ]

    def sh(container, script, *options):
        """Returns all that it printed, errors too."""
        return docker.call("exec", *options, container, "sh", "-c", f"cd /dev/shm; {script}", check=False).stdout

    def restart(container):
        docker.call("restart", "-t", 0, container)

    def held(container):
        return sh(container, "ls -l /proc/[0-9]*/fd 2>/dev/null").count("/memfd:")

    make = "umask 022; SHMSPILL_NAMES=frames fallocate -l 100M frames && printf {} 1<>frames"
    assert "No space left on device" in sh(producer, make.format("one") + "; rm frames", "--env=LD_PRELOAD=")
    assert sh(producer, make.format("one")) == "" and held(producer) == 1
    sh(consumer, "exec 3<frames; echo $$ >/tmp/reader; exec sleep inf", "--detach")
    assert eventually(lambda: sh(consumer, "cat /tmp/reader").strip().isdigit())

    restart(producer)
    assert sh(producer, make.format("two")) == ""
    assert sh(consumer, "head -c3 /proc/$(cat /tmp/reader)/fd/3") == "two"
    restart(consumer)
    assert sh(consumer, "head -c3 frames") == "two"
    restart(producer)
    assert sh(producer, "head -c3 frames; stat -c ' %F %u %a' frames") == f"two regular file {users[0]} 644\n"
    assert ("Permission denied" in sh(consumer, "true >>frames")) == (users[0] != users[1])

    assert [held(container) for container in pod] == [1, 1]
    assert sh(producer, "rm frames") == ""
    assert eventually(lambda: not any(map(held, pod)))

    # The consumer never opens this one, so it ends with the producer's container.
    assert sh(producer, make.format("new")) == ""
    restart(producer)
    (line,) = warnings(sh(producer, make.format("end")))
    assert "frames" in line and "gone" in line and sh(consumer, "head -c3 frames") == "end"
