"""Inputs that are nearly right, since only those get past a parser's first check."""

import json
from copy import deepcopy
from functools import cache

from hypothesis import strategies as st
from msgspec import inspect

WORDS = (
    *("", " ", "a", "b", "A", "a b", "no", "null", "1.10", "0", "-1", "007", "1e999", "default"),
    *("\n", "a\n", "\r\n", "\t", "\0", "\x1b[2J", "\x85", "\u2028", "\ufeff", "\u202e", "\ud83d"),
    *("é", "İ", "ß", "²", "٣", "😀", "{}", "{", "[", "[a-", "*", "**", "\\", '"', "'", "%s", "{0}"),
    *(".", "..", "a/", "a//b", ".git", "a.lock", "-x", "a:b", "@", "http://[", "x" * 300),
    *("9" * 5000, "a/" * 3000),
)
NUMBERS = 0, 1, -1, 2, 0.5, 1e-320, 1e308, 2**31, 2**63, 2**64, -(2**63) - 1, 10**400
VALUES = (*WORDS, *NUMBERS, None, True, False, [], {}, [[]], [None], [""], {"": {}}, float("nan"))
MARKS = (
    *(bytes([it]) for it in b"\"'[]{},:=.#&*!|>-?%@`\\ \t\n\r\0\xff\xc3"),
    *(b"\\u", b"\\ud800", b"\\U00110000", b"\xef\xbb\xbf", b"\xed\xa0\x80", b"\n\n", b"  "),
    *(b"&a ", b"*a", b"<<: *a\n", b"!!binary ", b"!!set ", b"---\n", b"%YAML 1.1\n", b'"""'),
    *(b"NaN", b"1e999", b"2001-02-30", b"1979-05-27T07:32:00Z", b"0x", b"9" * 5000),
    *(b"[" * 2000, b'{"a":' * 2000),
)
DEEP = "\0deep\0"  # a stand-in, as Python's own encoders cannot write the real thing
DEPTHS = 40, 400, 900, 20_000
# One draw for many choices. That gives up shrinking for several times as many different inputs.
CHOOSERS = st.randoms(use_true_random=True).map(lambda random: random.choice)
_type_info = cache(inspect.type_info)


def pick(draw, choices):
    return draw(CHOOSERS)(choices)


def joined(*pieces, most=6):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


@st.composite
def mutated(draw, *seeds, words=()):
    """One of these JSON values, with a few of its parts replaced, dropped, doubled or moved."""
    choose = draw(CHOOSERS)
    holder = [deepcopy(choose(seeds))]
    for _ in range(choose((0, 1, 1, 1, 2, 3))):
        parent, key = choose(places := list(_places(holder)))
        match choose(("alike", "alike", "any", "drop", "double", "move", "key", "deep")):
            case "alike" if isinstance(parent[key], str):
                parent[key] = choose(("", parent[key])) + choose((*words, *WORDS))
            case "alike" if isinstance(parent[key], int | float):
                parent[key] = choose(NUMBERS)
            case "drop" if parent is not holder:
                del parent[key]
            case "double" if isinstance(parent, list) and parent is not holder:
                parent.insert(key, deepcopy(parent[key]))
            case "move":
                other, its_key = choose(places)
                parent[key] = deepcopy(other[its_key])
            case "key" if isinstance(parent, dict):
                names = [it for _, it in places if isinstance(it, str)]
                parent[choose((*words, *names, *WORDS))] = deepcopy(parent[key])
            case "deep":
                parent[key] = DEEP
            case _:
                parent[key] = deepcopy(choose(VALUES))
    return holder[0]


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


@st.composite
def shaped(draw, record, words=("a", "b", "c")):
    """A value with the fields and kinds of a msgspec type, so that new fields are fuzzed too."""
    choose = draw(CHOOSERS)

    def value(kind):
        match kind:
            case inspect.Metadata():
                return value(kind.type)
            case inspect.UnionType():
                return value(choose([it for it in kind.types if it != inspect.NoneType()]))
            case inspect.StructType():
                optional = [it for it in kind.fields if not it.required]
                some = [choose(optional) for _ in optional[: choose(range(4))]]
                fields = [it for it in kind.fields if it.required] + some
                return {it.encode_name: value(it.type) for it in fields}
            case inspect.CollectionType():
                return [value(kind.item_type) for _ in range(choose((1, 2, 0)))]
            case inspect.DictType():
                return {choose(words): value(kind.value_type)}
            case inspect.LiteralType():
                return choose(kind.values)
            case inspect.BoolType():
                return choose((True, False))
            case inspect.IntType() | inspect.FloatType():
                return choose((1, 2, 3, 4, 5, *NUMBERS))
            case _:
                return choose(choose((words, words, words, WORDS)))

    return value(_type_info(record))


@st.composite
def as_json(draw, values):
    text, choose = json.dumps(draw(values)), draw(CHOOSERS)
    if (deep := json.dumps(DEEP)) in text:
        depth = choose(DEPTHS)
        opens, closes = choose((("[", "]"), ('{"a":', "}")))
        text = text.replace(deep, f"{opens * depth}0{closes * depth}")
    return text.encode()


@st.composite
def garbled(draw, files, least=0):
    """Cut, spliced or swollen. With no `least`, half are left as they are."""
    data, choose = draw(files), draw(CHOOSERS)
    for _ in range(max(least, choose((0, 0, 0, 1, 1, 3)))):
        start = choose(range(len(data) + 1))
        end = start + choose((0, 1, 2, 9, 60))
        match choose(("mark", "mark", "drop", "cut", "swell")):
            case "mark":
                data = data[:start] + choose(MARKS) + data[end:]
            case "drop":
                data = data[:start] + data[end:]
            case "cut":
                data = data[:start]
            case "swell":
                data = data[:start] + data[start:end] * choose((2, 40, 1000)) + data[end:]
    return data


def documents(*seeds, words=()):
    return garbled(as_json(mutated(*seeds, words=words)))


def text_of(data):
    return data.decode(errors="replace")
