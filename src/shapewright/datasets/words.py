"""Split file and object names into words, for captions and for the orientation estimate."""

import re
import unicodedata

# By line: a UUID, which ShapeNet prefixes with "u"; a hexadecimal hash; a product code; an id of Objaverse.
IDENTIFIER = re.compile(
    r"""(?<![^\W_])(?:
        u?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}
        | (?=[a-f]*\d)[0-9a-f]{6,}
        | [a-z]*(?:\d+[a-z]+){2}[a-z\d]*
        | (?=[a-z\d]{27,32}(?![^\W_]))[a-z]*\d+[a-z][a-z\d]*
    )(?![^\W_])""",
    re.IGNORECASE | re.VERBOSE,
)
WORD_BOUNDARY = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Words that describe a file and not the object in it.
FILE_WORD = re.compile(
    "asset|copy|export|final|glb|gltf|item|lowpoly|mesh|meshes|model|models|new|normalized|obj|object|ply|points|poly"
    "|scan|scene|shape|stl|the|untitled|val"
)


def split_words(name: str) -> list[str]:
    """Return the lowercase words of `name` without numbers and identifiers: ["oil", "can"] for "OilCan_01"."""
    text = IDENTIFIER.sub(" ", unicodedata.normalize("NFC", name))
    return [word.lower() for word in WORD_BOUNDARY.split(text) if word]
