"""The storage layers of glTF 2.0: the GLB container, buffers, buffer views and accessors."""

import base64
import json
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote, unquote_to_bytes

import numpy as np

from shapewright.errors import MeshError
from shapewright.geometry.limits import check_byte_count

JsonObject = dict[str, Any]

COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
COMPONENT_COUNTS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4, "MAT4": 16}
MESHOPT_EXTENSIONS = ("KHR_meshopt_compression", "EXT_meshopt_compression")


class Resolver(Protocol):
    def __getitem__(self, name: str, /) -> bytes:
        """Return the bytes of the file `name`: a percent-decoded POSIX path, relative to the glTF file."""


@dataclass(frozen=True)
class DirectoryResolver:
    """Reads the files in and below the directory of `gltf_path`, and no others."""

    gltf_path: Path

    def __getitem__(self, name: str) -> bytes:
        path = (self.gltf_path.parent / name).resolve()
        # The two differ if the glTF file is a symlink, as each file in a Hugging Face cache is.
        directories = (self.gltf_path.parent.resolve(), self.gltf_path.resolve().parent)
        if not any(path.is_relative_to(directory) for directory in directories):
            raise MeshError("it is outside the directory of the glTF file; move it there, or export a GLB file")
        if not path.is_file():
            raise MeshError("there is no such file")
        check_byte_count(path.stat().st_size)
        return path.read_bytes()


class Document:
    """A glTF or GLB file. Buffers are loaded on first use, so those of images and animations may be absent."""

    def __init__(self, data: bytes, resolver: Resolver | None) -> None:
        text, self._binary_chunk = _split_glb(data) if data.startswith(b"glTF") else (data, None)
        self.root: JsonObject = json.loads(text.decode("utf-8-sig", errors="replace"))
        _check_version(str(self.root["asset"].get("version", "2.0")))
        self._resolver = resolver
        self._allocated_byte_count = 0
        self._buffers: dict[int, memoryview] = {}
        self._views: dict[int, memoryview] = {}
        self._accessors: dict[tuple[int, str], np.ndarray] = {}

    def get_item(self, collection: str, index: int) -> JsonObject:
        items = self.root.get(collection, [])
        if not 0 <= index < len(items):
            raise MeshError(f'it references index {index} of "{collection}", which has {len(items)} items')
        return items[index]

    def get_count(self, accessor_index: int) -> int:
        """Return the element count that an accessor declares, without reading its data."""
        count = self.get_item("accessors", accessor_index)["count"]
        if not isinstance(count, int) or count < 0:
            raise MeshError(f"the count of accessor {accessor_index} must be a non-negative integer, got {count!r}")
        return count

    def read_accessor(self, index: int, element_type: str) -> np.ndarray:
        """Return an accessor as (count, components) in its stored dtype, with sparse values substituted."""
        if (index, element_type) not in self._accessors:
            self._accessors[index, element_type] = self._load_accessor(index, element_type)
        return self._accessors[index, element_type]

    def read_floats(self, index: int, element_type: str) -> np.ndarray:
        return self.dequantize_values(index, self.read_accessor(index, element_type))

    def dequantize_values(self, accessor_index: int, values: np.ndarray) -> np.ndarray:
        """Convert an accessor's `values` to a new float64 array, scaling normalized integers to [-1, 1] or [0, 1]."""
        accessor = self.get_item("accessors", accessor_index)
        dtype = _get_dtype(accessor)  # Draco may store the values in a wider type
        if accessor.get("normalized") and dtype.kind in "iu":
            return np.maximum(values.astype(np.float64) / np.iinfo(dtype).max, -1.0)
        return values.astype(np.float64)

    def read_view(self, index: int) -> memoryview:
        """Return the bytes of a buffer view, decompressed if it uses meshopt."""
        if index not in self._views:
            view = self.get_item("bufferViews", index)
            compression = next(filter(None, (get_extension(view, name) for name in MESHOPT_EXTENSIONS)), None)
            self._views[index] = self._decode_meshopt(compression) if compression else self._slice_buffer(view)
        return self._views[index]

    def _reserve_bytes(self, byte_count: int) -> None:
        self._allocated_byte_count += max(byte_count, 0)
        check_byte_count(self._allocated_byte_count)

    def _load_accessor(self, index: int, element_type: str) -> np.ndarray:
        accessor = self.get_item("accessors", index)
        if accessor["type"] != element_type:
            raise MeshError(f"accessor {index} must have type {element_type}, got {accessor['type']}")
        dtype = _get_dtype(accessor)
        count, component_count = self.get_count(index), COMPONENT_COUNTS[element_type]
        sparse = accessor.get("sparse")
        if "bufferView" in accessor and not sparse:
            return self._read_array(accessor, count, component_count, dtype)
        self._reserve_bytes(count * component_count * dtype.itemsize)
        if "bufferView" in accessor:
            values = self._read_array(accessor, count, component_count, dtype).copy()
        else:
            values = np.zeros((count, component_count), dtype)
        if sparse:
            rows = self._read_array(sparse["indices"], sparse["count"], 1, _get_dtype(sparse["indices"]))[:, 0]
            if ((rows < 0) | (rows >= count)).any():
                raise MeshError(f"a sparse index of accessor {index} is out of range for its count of {count}")
            values[rows] = self._read_array(sparse["values"], sparse["count"], component_count, dtype)
        return values

    def _read_array(self, source: JsonObject, count: int, component_count: int, dtype: np.dtype) -> np.ndarray:
        """Return, without copying, the elements at the `bufferView` and `byteOffset` of `source`."""
        index, offset = source["bufferView"], source.get("byteOffset", 0)
        data = self.read_view(index)
        element_size = component_count * dtype.itemsize
        stride = self.get_item("bufferViews", index).get("byteStride") or element_size
        if stride < element_size:
            raise MeshError(f"buffer view {index} has byteStride {stride}, but elements of {element_size} bytes")
        if offset < 0 or offset + (count - 1) * stride + element_size > len(data):
            raise MeshError(
                f"an accessor declares {count:,} elements at byteOffset {offset:,}, "
                f"but buffer view {index} has only {len(data):,} bytes"
            )
        return np.ndarray((count, component_count), dtype, data, offset, (stride, dtype.itemsize))

    def _decode_meshopt(self, compression: JsonObject) -> memoryview:
        import meshopt

        count, stride = compression["count"], compression["byteStride"]
        self._reserve_bytes(int(count) * int(stride))
        data = self._slice_buffer(compression)
        try:
            decoded = meshopt.decode_gltf_buffer(data, count, stride, compression["mode"], compression.get("filter"))
        except (ValueError, RuntimeError) as error:
            raise MeshError(f"its meshopt data is corrupt ({error})") from error
        return decoded.reshape(-1).view(np.uint8).data

    def _slice_buffer(self, view: JsonObject) -> memoryview:
        index, start = view["buffer"], view.get("byteOffset", 0)
        if index not in self._buffers:
            self._buffers[index] = self._load_buffer(index)
        data, end = self._buffers[index], start + view["byteLength"]
        if not 0 <= start <= end <= len(data):
            raise MeshError(f"buffer {index} is truncated: it has {len(data):,} bytes, not bytes {start:,} to {end:,}")
        return data[start:end]

    def _load_buffer(self, index: int) -> memoryview:
        uri = self.get_item("buffers", index).get("uri")
        if not uri:
            if index != 0 or self._binary_chunk is None:
                raise MeshError(f"buffer {index} has neither a uri nor a GLB binary chunk")
            return self._binary_chunk
        data = _decode_data_uri(uri) if uri[:5].lower() == "data:" else self._read_external_buffer(uri)
        self._reserve_bytes(len(data))
        return memoryview(data)

    def _read_external_buffer(self, uri: str) -> bytes:
        name = unquote(uri).replace("\\", "/")
        if re.match(r"/|[A-Za-z][A-Za-z0-9+.-]*:", name):
            raise MeshError(f'its buffer "{uri}" is a URL or an absolute path; only relative paths are read')
        if self._resolver is None:
            raise MeshError(f'its buffer "{name}" is a separate file, which was not provided; export a GLB file')
        try:
            return self._resolver[name]
        except (MeshError, OSError, KeyError) as error:
            raise MeshError(f'its buffer "{name}" cannot be read: {error}') from error


def get_extension(item: JsonObject, name: str) -> JsonObject:
    """Return the properties of the extension `name` on `item`, which are empty if it is absent."""
    return (item.get("extensions") or {}).get(name, {})


def _get_dtype(item: JsonObject) -> np.dtype:
    if item["componentType"] not in COMPONENT_DTYPES:
        raise MeshError(f"componentType must be one of {list(COMPONENT_DTYPES)}, got {item['componentType']!r}")
    return np.dtype(COMPONENT_DTYPES[item["componentType"]])


def _check_version(version: str) -> None:
    if version.partition(".")[0] != "2":
        raise MeshError(f"its glTF version is {version}; convert it to glTF 2.0")


def _decode_data_uri(uri: str) -> bytes:
    header, _, payload = uri.partition(",")
    data = unquote_to_bytes(payload)
    return base64.b64decode(data + b"==") if header.endswith(";base64") else data  # some writers omit the padding


def _split_glb(data: bytes) -> tuple[bytes, memoryview | None]:
    """Return the JSON chunk and the binary chunk of a GLB file."""
    if len(data) < 20:
        raise MeshError("it is truncated within its GLB header")
    version, declared_length = struct.unpack_from("<II", data, 4)
    _check_version(str(version))
    chunks: dict[bytes, memoryview] = {}
    offset = 12
    while len(chunks) < 2 and offset + 8 <= min(declared_length, len(data)):
        length, chunk_type = struct.unpack_from("<I4s", data, offset)
        start, offset = offset + 8, offset + 8 + length
        if offset > len(data):
            raise MeshError(f"it is truncated: it has {len(data):,} bytes, and a GLB chunk ends at byte {offset:,}")
        if chunk_type in chunks:
            break
        chunks[chunk_type] = memoryview(data)[start:offset]
    if len(chunks) < 2 and len(data) < declared_length:
        raise MeshError(f"it is truncated: it has {len(data):,} bytes, and its header declares {declared_length:,}")
    return bytes(chunks[b"JSON"]).rstrip(b"\0"), chunks.get(b"BIN\0")
