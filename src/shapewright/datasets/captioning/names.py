"""Extract the name of an object, such as "oil tin can", from a file's path or from the names inside the file."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from shapewright.datasets.naming import HELD_OUT_NAMES, format_caption, parse_split_name
from shapewright.datasets.sources import MeshEntry
from shapewright.datasets.words import FILE_WORD, split_words

# These patterns match lowercase words. A metadata word is removed wherever it occurs.
EXPORTER_WORD = re.compile(
    "assimp|autodesk|blend|materialmerger|meshlab|meshmixer|netfabb|sketchfab|sketchup|solidworks|trimesh|zbrush"
)
METADATA_WORD = re.compile(
    f"{FILE_WORD.pattern}|{EXPORTER_WORD.pattern}|ascii|backup|baked|binary|clone|dae|decimated|default|draft|edited"
    "|exported|fbx|fixed|geo|geometry|highpoly|img|lod|merged|output|prefab|presupported|printable|remeshed|remix"
    "|repaired|retopo|rev|rigged|sample|scaled|simplified|textured|tmp|unnamed|utf|variant|ver|version|watertight"
)
METADATA_PHRASE = re.compile(r"\b(?:(?:low|mid|high|hi) (?:poly|res)|point cloud|copy of)\b")
# A name that has only placeholder words identifies nothing, but "ice cube" and "test tube" do.
PLACEHOLDER_WORD = re.compile(
    "armature|base|body|bottom|center|circle|cloud|collection|component|cube|curve|cylinder|data|design|entity|file"
    "|grid|group|ico|icosphere|input|instance|join|layer|layers|left|main|material|misc|node|off|part|parts|piece"
    "|polygon|project|raw|result|right|root|sku|solid|something|source|sphere|src|surface|temp|test|texture|thing|top"
    "|unknown|visual|world"
)
# These are objects in a file name, but primitives inside a file or before Blender's suffix, as in "Plane.001".
PRIMITIVE_WORD = re.compile("block|box|capsule|cone|line|plane|pyramid|rectangle|text|torus|tube")
BLENDER_SUFFIX = re.compile(r"\.\d{3}$")
# Blender's OBJ exporter appends the name of the mesh data to that of the object, as in "Teapot_Cube.001".
BLENDER_MESH_SUFFIX = re.compile(r"_(?:Circle|Cone|Cube|Cylinder|Icosphere|Plane|Sphere|Torus)(?:\.\d{3}.*)?$")
EXPORTER_NAME = re.compile(f"(?i){EXPORTER_WORD.pattern}|cad(?![a-z])|created|exported|generated|vcg")
SHORT_WORD = re.compile("ax|cd|in|no|of|on|ox|pc|to|tv|up")  # other ASCII words of 1 or 2 letters are variant letters
LETTER_SHAPES = frozenset("ghijltuvx")  # kept as the first word, as in "I_beam"
CONNECTIVE = re.compile("and|for|in|no|of|on|to|with|without")
PROPORTION_WORD = re.compile("flat|high|long|low|narrow|short|tall|thick|thin|wide")
ADJECTIVE = re.compile(
    f"{PROPORTION_WORD.pattern}|antique|basic|big|black|blue|broken|brown|classic|dirty|double|electric|empty|full|gray"
    "|green|grey|half|huge|large|medium|metal|mini|modern|oak|old|open|oval|plastic|rectangular|red|round|simple"
    "|single|small|square|straight|tiny|triple|vintage|white|wooden|yellow|(?!.*(?:bed|eed|shed|sled|moped)$).{3,}ed"
)
MIN_INVERTED_COUNT = 2  # of distinct names in which an adjective follows the noun
PLURAL = re.compile(r".{2,}[^aisu]s(?<!lens)")


class ObjectName(NamedTuple):
    text: str  # lowercase words without an article
    source: str


def format_name_caption(name: str) -> str:
    """Add the indefinite article to `name`, unless it is a plural or has no Latin letters."""
    noun = re.split(rf" (?:{CONNECTIVE.pattern}) ", name)[0].rpartition(" ")[2]
    return name if PLURAL.fullmatch(noun) or not re.search("[a-z]", name) else format_caption(name)


def is_content_word(word: str, index: int) -> bool:
    """Return False for metadata, variant letters and abbreviations without a vowel. `index` is the word's position."""
    if not word.isascii() or SHORT_WORD.fullmatch(word) or (index == 0 and word in LETTER_SHAPES):
        return True
    return len(word) > 2 and bool(re.search("[aeiouy]", word)) and not METADATA_WORD.fullmatch(word)


def list_content_words(name: str) -> list[str]:
    words = METADATA_PHRASE.sub("", " ".join(split_words(name))).split()
    return [word for index, word in enumerate(words) if is_content_word(word, index)]


def find_leading_nouns(names: Iterable[str]) -> set[str]:
    """Return the nouns that precede their modifiers in `names`: "lamp" for "lamp_round_floor" and "lamp_square"."""
    phrases = {tuple(list_content_words(name)) for name in names}
    counts = Counter(words[0] for words in phrases if len(words) > 1 and ADJECTIVE.fullmatch(words[1]))
    return {word for word, count in counts.items() if count >= MIN_INVERTED_COUNT and not ADJECTIVE.fullmatch(word)}


def parse_name(name: str, category: str = "", leading_nouns: Collection[str] = (), is_embedded: bool = False) -> str:
    """Return the noun phrase in `name`, or "" if there is none: "small round table" for "tableRound_B_small_v2".

    A name that has only adjectives describes `category`. A first word in `leading_nouns` is the head noun, and moves
    to the end. `is_embedded` marks a name from inside a file.
    """
    words = list_content_words(name)
    while words and CONNECTIVE.fullmatch(words[-1]):
        words.pop()
    while words and CONNECTIVE.fullmatch(words[0]):
        words.pop(0)
    patterns = [PLACEHOLDER_WORD, CONNECTIVE, ADJECTIVE]
    if is_embedded or BLENDER_SUFFIX.search(name):
        patterns.append(PRIMITIVE_WORD)
    if all(word in LETTER_SHAPES or any(pattern.fullmatch(word) for pattern in patterns) for word in words):
        has_only_adjectives = words and all(map(ADJECTIVE.fullmatch, words))
        return " ".join([*words, noun]) if has_only_adjectives and (noun := parse_name(category)) else ""
    noun_end = max(index for index, word in enumerate(words) if not ADJECTIVE.fullmatch(word)) + 1
    noun_phrase = words[:noun_end]
    if words[0] in leading_nouns and not any(map(CONNECTIVE.fullmatch, words)):
        noun_phrase = [*noun_phrase[1:], words[0]]
    return " ".join([*reversed(words[noun_end:]), *noun_phrase])


def parse_embedded_names(names: Iterable[str]) -> str:
    """Return the noun phrase on which `names` agree, or "" if they differ, as the names of an object's parts do."""
    phrases = {
        parse_name(BLENDER_MESH_SUFFIX.sub("", name), is_embedded=True)
        for name in names
        if not EXPORTER_NAME.search(name)
    }
    return phrases.pop() if len(phrases) == 1 else ""


def find_path_names(entries: Sequence[MeshEntry]) -> dict[str, ObjectName]:
    """Return the names by id, from the file's stem or else from a directory that contains no other model."""
    paths = [PurePosixPath(entry.name) for entry in entries]
    models_by_directory = defaultdict(set)
    for path in paths:
        for directory in path.parents:
            models_by_directory[directory].add(path.with_suffix(""))
    # Next to test_001.obj, train_001.obj is not a vehicle.
    has_split_stems = any(parse_split_name(path.stem) in HELD_OUT_NAMES for path in paths)
    names, leading_nouns = {}, find_leading_nouns(path.stem for path in paths)
    for entry, path in zip(entries, paths, strict=True):
        candidates = [] if has_split_stems and parse_split_name(path.stem) else [(path.stem, "file name")]
        candidates += [
            (directory.name, "directory name")
            for directory in path.parents
            if len(models_by_directory[directory]) == 1 and not parse_split_name(directory.name)
        ]
        for candidate, source in candidates:
            if text := parse_name(candidate, entry.category, leading_nouns):
                names[entry.id] = ObjectName(text, source)
                break
    return names
