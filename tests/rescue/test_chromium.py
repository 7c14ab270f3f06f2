"""Chromium 150, which keeps a page's pixels in /dev/shm. Version 156 uses memfds, and needs no rescue."""

import errno
import os

import pytest
from harness import MIB, supplies
from harness.box import PRELOAD, SHM, backing_of, warnings
from harness.chromium import Browser, Crashed

SIDE = 2048
# Six canvases of 16 MiB each, every one a layer of its own. Each shows as a stripe.
COLOURS = [[40 * index, 200, 0] for index in range(6)]
PAGE = "<body style='margin: 0'>" + "".join(
    f"""<canvas id=c{index} width={SIDE} height={SIDE} style='position: absolute; left: {100 * index}px'></canvas>
    <script>with (c{index}.getContext("2d")) fillStyle = "rgb{tuple(colour)}", fillRect(0, 0, {SIDE}, {SIDE})</script>"""
    for index, colour in enumerate(COLOURS)
)
READ_STRIPES = """async picture => {
    const image = await createImageBitmap(await (await fetch("data:image/png;base64," + picture)).blob());
    const pen = new OffscreenCanvas(600, 1).getContext("2d");
    pen.drawImage(image, 0, 1 - image.height);
    return [50, 150, 250, 350, 450, 550].map(x => [...pen.getImageData(x, 0, 1, 1).data].slice(0, 3));
}"""


@pytest.fixture(scope="module")
def chromium():
    return supplies.fetch("chromium-150")


def stripes(browser):
    """The colours along the bottom of the page's screenshot."""
    frame = browser.call("Page.getFrameTree")["frameTree"]["frame"]["id"]
    browser.call("Page.setDocumentContent", frameId=frame, html=PAGE)
    picture = browser.call("Page.captureScreenshot")["data"]
    return browser.evaluate(f"({READ_STRIPES})('{picture}')")["value"]


@pytest.mark.parametrize("user", [None, 1001], ids=["as root with no sandbox", "in its own sandbox"])
def test_a_heavy_page_is_rendered(box, chromium, user):
    flags = f"--window-size={SIDE},{SIDE}", "--hide-scrollbars", *(() if user else ("--no-sandbox",))
    native = Browser(box, chromium, *flags, env={}, user=user)
    with pytest.raises(Crashed):
        stripes(native)
    native.process.kill()

    box.shm("64m")
    browser = Browser(box, chromium, *flags, env=PRELOAD, user=user)
    assert stripes(browser) == COLOURS and browser.close() == 0
    assert warnings(browser.log.read_text()) == []
    box.assert_nothing_remains()


def make_region(peer, size, reopens, unlinks_first):
    """The calls of `PlatformSharedMemoryRegion::Create`. Returns a writable and a read-only descriptor."""
    writable, path = peer.mkstemp(f"{SHM}/.org.chromium.Chromium.XXXXXX")
    readable = peer.open(f"/proc/self/fd/{writable}" if reopens == "through /proc" else path, os.O_RDONLY)
    if unlinks_first:
        peer.unlink(path)
    try:
        peer.ftruncate(writable, size)
        peer.c("fallocate", writable, 0, 0, size)
    finally:
        if not unlinks_first:
            peer.unlink(path)
    return writable, readable


@pytest.mark.parametrize("unlinks_first", [False, True], ids=["named", "nameless"])
@pytest.mark.parametrize("reopens", ["by name", "through /proc"])
def test_both_descriptors_of_a_region_move(box, reopens, unlinks_first):
    with pytest.raises(OSError, match="No space left"):
        make_region(box.peer({}), 100 * MIB, reopens, unlinks_first)

    browser, renderer = box.peer(), box.peer({})
    writable, readable = make_region(browser, 100 * MIB, reopens, unlinks_first)
    assert backing_of(browser.where(writable)) == "memfd"
    reopened = browser.open(f"/proc/self/fd/{writable}", os.O_RDONLY)
    # Chromium gives up unless the inodes are the same and the access modes are as it opened them.
    assert len({browser.fstat(fd)[1:3] for fd in (writable, readable, reopened)}) == 1
    modes = [browser.status_flags(fd) & os.O_ACCMODE for fd in (writable, readable, reopened)]
    assert modes == [os.O_RDWR, os.O_RDONLY, os.O_RDONLY]

    browser.listen()
    browser.send_fd(renderer.listen(), readable)
    received = renderer.receive_fd()
    browser.touch_all(mapping := browser.map_in(writable))
    browser.poke(mapping, 99 * MIB, b"pixels")
    assert renderer.pread(received, 6, 99 * MIB) == b"pixels"
    assert renderer.errno_of("map_in", received) == errno.EACCES and browser.stderr() == ""
    browser.exit()
    box.assert_nothing_remains()
