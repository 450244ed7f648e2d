"""Seeded damage to files: to their bytes, their words, their JSON and the members of archives."""

import gzip
import io
import json
import re
import zipfile

ODD_WORDS = [
    *(b"", b" ", b"\n", b"\r", b"\t", b"\0", b"\xff", b"\xef\xbb\xbf", b"\x1b", b"\\", b"\\ud800"),
    *(b'"', b'""', b'"a\nb"', b",", b";", b"{", b"}", b"[", b"]", b"{}", b"[]", b"=1", b"%", b"$"),
    *(b"0", b"-1", b"1.5", b"1,5", b"1/0", b"1e39", b"1e308", b"1e999", b"nan", b"inf", b"-inf"),
    *(b"null", b"true", b"4294967296", b"9" * 30, b"9" * 5000, b"[" * 3000, b"XFD1048576"),
    *(b"item", b"agent", b"label", b"score", b"sample", b"cost", b"a_cost", "İß²٣\u2028".encode()),
]
ODD_VALUES = [
    *(None, True, 0, -1, 2, 0.5, 2**31, 2**63, 10**400, 1e39, 1e308, float("nan"), float("inf")),
    *("", " ", "a\nb", "\0", "\ud800", "nan", "-1", [], [[]], [None], ["a", 1], {}, {"": {}}),
]


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return data.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def mutated(name, data, random):
    """Returns a file's content after one to three changes of a kind that suits it."""
    if random.random() < 0.2:
        change = _bytes
    elif name.endswith(".gz"):
        return gzip.compress(mutated(name[:-3], gzip.decompress(data), random), mtime=0)
    elif name.endswith((".xlsx", ".eval", ".npz")):
        return zipped(mutated_files(unzipped(data), random))
    elif name.endswith(".safetensors"):
        end = 8 + int.from_bytes(data[:8], "little")
        header = mutated(".json", data[8:end], random)
        return len(header).to_bytes(8, "little") + header + data[end:]
    elif name.endswith((".json", ".jsonl")) and random.random() < 0.8:
        values = [*map(json.loads, data.splitlines() if name.endswith("l") else [data])]
        for _ in range(random.randint(1, 3)):
            _structure(values, random)
        return "\n".join(map(json.dumps, values)).encode()
    else:
        change = _words
    for _ in range(random.randint(1, 3)):
        data = change(data, random)
    return data


def mutated_files(files, random):
    """Returns the files with one of them changed or, now and then, missing or under a new name."""
    files, name = dict(files), random.choice(list(files))
    if len(files) > 1 and random.random() < 0.05:
        data = files.pop(name)
        return files | ({random.choice(list(files)): data} if random.random() < 0.5 else {})
    return files | {name: mutated(name, files[name], random)}


def _bytes(data, random):
    at, length = random.randint(0, len(data)), random.choice([1, 1, 2, 4, 40])
    noise = random.choice([random.randbytes(length), b"\0" * length, b"\xff" * length])
    overwritten = data[:at] + noise + data[at + length :]
    others = [data[:at], data[:at] + data[at + length :], data[: at + length] + data[at:]]
    return random.choice([overwritten] * 5 + others)


def _words(data, random):
    words = re.findall(rb"[\w.]+|[^\w.]", data) or [b""]
    at = random.choice([at for at, word in enumerate(words) if word[:1].isalnum()] or [0])
    at = random.choice([at, at, random.randrange(len(words))])
    new = random.choice(random.choice([ODD_WORDS, ODD_WORDS, words]))
    if random.random() < 0.15:
        return b"".join(new if word == words[at] else word for word in words)
    words[at] = random.choice([new, new, words[at] + new])
    return b"".join(words)


def _structure(values, random):
    """Replaces, wraps, renames or removes one value at any depth."""
    if not (places := list(_places(values))):
        return
    (owner, key), (other, other_key) = random.choices(places, k=2)
    choices = [random.choice(ODD_VALUES)] * 5 + [other[other_key], [owner[key]], {"a": owner[key]}]
    if random.random() < 0.75:
        owner[key] = json.loads(json.dumps(random.choice(choices)))
    elif isinstance(owner, dict) and random.random() < 0.4:
        owner[str(random.choice(ODD_VALUES))] = owner.pop(key)
    else:
        del owner[key]


def _places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])
