"""Ids, categories, splits, orientations and captions derived from file paths and names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

# The 13 ShapeNet classes that both papers use.
SYNSET_NAMES = {
    "02691156": "airplane",
    "02828884": "bench",
    "02933112": "cabinet",
    "02958343": "car",
    "03001627": "chair",
    "03211117": "display",
    "03636649": "lamp",
    "03691459": "loudspeaker",
    "04090263": "rifle",
    "04256520": "sofa",
    "04379243": "table",
    "04401088": "telephone",
    "04530566": "vessel",
}
SPLIT_NAME = re.compile(  # each group is named for its split; `resolve_eval_split` decides what "eval" is
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?|dev)|(?P<eval>eval(?:uation)?)"
    r"|(?P<test>test(?:s|ing)?|h[eo]ld[ _-]?out))(?:[ _-]?(?:set|data|split|meshes|models|\d+))?",
    re.IGNORECASE,
)
HELD_OUT_NAMES = ("test", "eval", "val")  # in order of precedence
SHAPENET_SYNSET, SHAPENET_ID = r"(?:^|/)(?P<category>0[2-4]\d{6})/", r"(?P<id>u?[0-9a-f-]+)"
MODELNET_PATH = r"(?:^|/)(?P<category>[a-z_]+)/(?:train|test)/(?P<id>(?P=category)_\d{4})\.off$"
SHAPENET_LAYOUTS = (  # path pattern, up axis, front axis
    (re.compile(rf"{SHAPENET_SYNSET}{SHAPENET_ID}/models/model_normalized\.obj$"), "+y", "-z"),  # ShapeNetCore v2
    (re.compile(rf"{SHAPENET_SYNSET}{SHAPENET_ID}/model\.obj$"), "+y", "+x"),  # ShapeNetCore v1
    (re.compile(rf"{SHAPENET_SYNSET}(?:train|val|test)/{SHAPENET_ID}\.npy$"), "+y", "-z"),  # ShapeNetCore.v2.PC15k
)
PUBLIC_LAYOUTS = (
    *SHAPENET_LAYOUTS,
    (re.compile(MODELNET_PATH), "+z", "-y"),
    (re.compile(r"(?:^|/)(?P<category>)\d{3}-\d{3}/(?P<id>[0-9A-Za-z]{27,32})\.glb$"), "+y", "+z"),  # Objaverse
)


class LayoutMatch(NamedTuple):
    """What a public dataset's directory layout implies about one mesh."""

    id: str
    category: str
    up: str
    front: str


def match_public_layout(path: str) -> LayoutMatch | None:
    """Match a POSIX `path` against the layouts of ShapeNetCore, PC15k, ModelNet and Objaverse."""
    for pattern, up, front in PUBLIC_LAYOUTS:
        if match := pattern.search(path):
            return LayoutMatch(match["id"], SYNSET_NAMES.get(match["category"], match["category"]), up, front)
    return None


def is_shapenet_path(path: str) -> bool:
    return any(pattern.search(path) for pattern, _, _ in SHAPENET_LAYOUTS)


def parse_split_name(name: str) -> str:
    """Return "train", "val", "test" or "eval" for names such as "Training" and "test_set", and otherwise ""."""
    match = SPLIT_NAME.fullmatch(name)
    return (match and match.lastgroup) or ""


def resolve_eval_split(splits: Sequence[str]) -> list[str]:
    """Replace "eval" with "val" if `splits` has a test split but no val split, and otherwise with "test"."""
    replacement = "val" if "test" in splits and "val" not in splits else "test"
    return [replacement if split == "eval" else split for split in splits]


def find_common_directories(names: Sequence[PurePosixPath]) -> Sequence[str]:
    """Return the leading directories that all of `names` share."""
    levels = zip(*(name.parts[:-1] for name in names), strict=False)
    return [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]


def parse_directories(names: Sequence[PurePosixPath]) -> tuple[list[str], list[list[str]]]:
    """Return each path's split ("" for none), and its directories that do not name a split.

    A directory that contains every path holds nothing out, whatever its name. "train" next to other categories is a
    category, unless it has a held-out sibling and only one other, as in train/, test/ and extra/.
    """

    def get_parent_key(name: PurePosixPath, depth: int) -> tuple[str, ...]:
        return tuple("" if parse_split_name(part) else part for part in name.parts[:depth])

    siblings = defaultdict(set)  # the children of train/ and of test/ count as siblings
    for name in names:
        for depth, part in enumerate(name.parts[:-1]):
            siblings[get_parent_key(name, depth)].add(part)
    category_keys = set()
    for key, directories in siblings.items():
        sibling_splits = [parse_split_name(directory) for directory in directories]
        if sibling_splits.count("") > any(split in HELD_OUT_NAMES for split in sibling_splits):
            category_keys.add(key)

    common_depth, splits, other_directories = len(find_common_directories(names)), [], []
    for name in names:
        path_splits, path_directories = set(), []
        for depth, part in enumerate(name.parts[:-1]):
            split = parse_split_name(part)
            is_ambiguous = split == "train" and not part.casefold().startswith("training")
            if not split or (is_ambiguous and get_parent_key(name, depth) in category_keys):
                path_directories.append(part)
            elif split == "train" or depth >= common_depth:
                path_splits.add(split)
        splits.append(next((split for split in (*HELD_OUT_NAMES, "train") if split in path_splits), ""))
        other_directories.append(path_directories)
    return resolve_eval_split(splits), other_directories


def infer_categories(directories: Sequence[Sequence[str]]) -> list[str]:
    """Return each mesh's directory name at the first depth where `directories` differ.

    If every mesh has its own directory at that depth, there are no categories.
    """
    for depth in range(max(map(len, directories), default=0)):
        names = [parts[depth] if depth < len(parts) else "" for parts in directories]
        if len(set(names)) > 1:
            return names if len(set(names)) < len(names) else [""] * len(names)
    return [""] * len(directories)


def format_caption(name: str) -> str:
    """Convert "Office_chair" to "an office chair". Return "" for a name without letters, such as a synset id."""
    words = " ".join(re.sub(r"[_\-]", " ", name).lower().split())
    if not any(character.isalpha() for character in words):
        return ""
    return f"{'an' if unicodedata.normalize('NFD', words)[0] in 'aeiou' else 'a'} {words}"


def extract_head_noun(name: str) -> str:
    """Return the head noun of a product name: "chair" for "Oak chair with arms 2"."""
    words = re.findall(r"[^\W\d_]+", re.split(r"\b(?:with|without|for|on|in|of)\b|\(", name.lower())[0])
    return words[-1] if words else ""
