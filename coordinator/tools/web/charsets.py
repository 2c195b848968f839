"""Decodes a page as a browser does. On the web, a label such as gb2312 stands for a larger set."""

import re

import webencodings

_META_CHARSET = re.compile(rb"""<meta\b[^<>]*?charset\s*=\s*["']?([\w:.-]+)""", re.IGNORECASE)
_HEAD_BYTES = 1 << 14


def decode(body: bytes, label: str | None) -> str:
    """A byte order mark wins over the label. With neither, the body is read as UTF-8."""
    encoding = webencodings.lookup(label or "") or webencodings.UTF8
    if encoding.name == "gbk":  # browsers read it as its superset
        encoding = webencodings.lookup("gb18030")
    text: str = webencodings.decode(body, encoding)[0]
    return text


def label_of_page(body: bytes, header: str | None) -> str | None:
    """The encoding that the header names, or else a `<meta>` tag. Unknown names are skipped."""
    if header and webencodings.lookup(header):
        return header
    meta = _META_CHARSET.search(body[:_HEAD_BYTES])
    encoding = meta and webencodings.lookup(meta[1].decode())
    if not encoding:
        return None
    # A tag that could be read as ASCII is not in UTF-16.
    return "utf-8" if encoding.name.startswith("utf-16") else str(encoding.name)
