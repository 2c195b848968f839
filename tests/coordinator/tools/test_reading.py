import base64
import os
import re
import struct

import pytest


async def test_bom_and_crlf_read_like_a_clean_file(agent, root):
    (root / "a").write_bytes("\ufeffone\r\ntwo\u2028é\r\n".encode())
    assert await agent.ok("read", path="a") == "one\ntwo\u2028é\n"
    assert await agent.ok("read", path="a", offset=2) == "two\u2028é\n"
    assert "has 2 lines" in await agent.error("read", path="a", offset=3)


@pytest.mark.parametrize(("width", "count"), [(8, 5000), (1024, 2100)])
async def test_pages_add_up_to_the_file(agent, root, width, count):
    content = "".join(f"{n:0{width - 1}}\n" for n in range(count))
    (root / "a").write_text(content)
    pages, offset = [], 1
    while offset:
        text = await agent.ok("read", path="a", offset=offset)
        assert len(text.encode()) <= 50_000
        page, _, note = text.partition("\n[Lines")
        pages.append(page)
        offset = note and int(re.search(r"offset=(\d+)", note)[1])
    assert "".join(pages) == content


async def test_a_line_at_a_block_boundary(agent, root):
    (root / "a").write_text("x" * ((1 << 20) - 1) + "\nsecond")
    assert await agent.ok("read", path="a", offset=2) == "second"


@pytest.mark.parametrize("byte", [b"x", b"\xe9"])
async def test_a_30_mb_line_is_cut_with_a_way_to_the_rest(agent, root, byte):
    (root / "a").write_bytes(byte * 30_000_000 + b"\nnext\n")
    text = await agent.ok("read", path="a")
    assert len(text.encode()) <= 50_000
    assert f"tail -c +{text.index(chr(10)) + 1} " in text
    assert await agent.ok("read", path="a", offset=2) == "next\n"


async def test_what_is_not_text(agent, root):
    (root / "binary").write_bytes(b"\x7fELF\0\0")
    (root / "empty").touch()
    os.mkfifo(root / "fifo")
    assert "not UTF-8 text" in await agent.error("read", path="binary")
    assert await agent.ok("read", path="empty") == "(empty file)"
    for tool in ("read", "write", "grep"):
        assert "pipe or device" in await agent.error(tool, path="fifo", content="", pattern="x")
    assert "pipe or device" in await agent.error("read", path="/dev/zero")


@pytest.mark.parametrize(
    ("kind", "header"),
    [
        ("png", lambda side: b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 9, side)),
        ("gif", lambda side: b"GIF89a" + struct.pack("<HH", side, 9)),
        ("jpeg", lambda side: b"\xff\xd8\xff\xe0\0\4ab\xff\xc0\0\x11\x08" + side.to_bytes(2) * 2),
        ("webp", lambda side: b"RIFF\0\0\0\0WEBPVP8L\0\0\0\0/" + struct.pack("<I", side - 1)),
    ],
)
async def test_images(agent, root, kind, header):
    (root / "a").write_bytes(header(8000))
    block = (await agent.call("read", path="a"))["content"][1]
    assert (block["mimeType"], base64.b64decode(block["data"])) == (f"image/{kind}", header(8000))
    for data in (header(8001), header(9) + bytes(4_000_000)):
        (root / "a").write_bytes(data)
        assert "too large" in await agent.error("read", path="a")


async def test_ls(agent, root):
    assert await agent.ok("ls") == "(empty folder)"
    (root / "B").mkdir()
    (root / ".hidden").touch()
    (root / "a").symlink_to("nowhere")
    assert await agent.ok("ls", path=None) == ".hidden\na\nB/"
    assert "[2 of 3;" in await agent.ok("ls", limit=2)
