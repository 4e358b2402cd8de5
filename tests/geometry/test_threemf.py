import io
import zipfile

import numpy as np
import pytest
import trimesh
from trimesh.units import unit_conversion

from shapewright.errors import MeshError
from shapewright.geometry.reading import parse_mesh

SCHEMAS = "http://schemas.microsoft.com/3dmanufacturing"
CUBE = trimesh.creation.box(bounds=[[0, 0, 0], [1, 1, 1]])
HOLE = trimesh.creation.box(bounds=[[0.25, 0.25, -1], [0.75, 0.75, 2]])
ITEM = '<item objectid="1"/>'


def format_object(object_id, mesh=CUBE, attributes="", extension=""):
    vertices = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in mesh.vertices)
    faces = "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}"/>' for a, b, c in mesh.faces)
    body = f"<vertices>{vertices}</vertices><triangles>{faces}</triangles>{extension}"
    return f'<object id="{object_id}" {attributes}><mesh>{body}</mesh></object>'


def format_assembly(object_id, components, attributes=""):
    """`components` has an object id and a translation for each component."""
    body = "".join(
        f'<component objectid="{child_id}" {attributes} transform="1 0 0 0 1 0 0 0 1 {x} {y} {z}"/>'
        for child_id, (x, y, z) in components
    )
    return f'<object id="{object_id}"><components>{body}</components></object>'


def format_model(objects, items=ITEM, attributes=""):
    return (
        f'<model xmlns="{SCHEMAS}/core/2015/02" xmlns:q="{SCHEMAS}/production/2015/06"'
        f' xmlns:s="{SCHEMAS}/slice/2015/07" xmlns:b="{SCHEMAS}/beamlattice/2017/02" {attributes}>'
        f"<resources>{objects}</resources><build>{items}</build></model>"
    )


def parse_package(model, parts=None):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        relationship = f'<Relationship Target="/3D/root.model" Type="{SCHEMAS}/2013/01/3dmodel"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{relationship}</Relationships>")
        for name, content in {"3D/root.model": model, **(parts or {})}.items():
            archive.writestr(name, content)
    return parse_mesh(buffer.getvalue(), ".3mf")


def parse_prusa_volumes(*volumes, items=ITEM):
    """Each volume is a type and a mesh."""
    config, first = "", 0
    for volume_type, mesh in volumes:
        metadata = f'<metadata key="volume_type" value="{volume_type}"/>'
        config += f'<volume firstid="{first}" lastid="{first + len(mesh.faces) - 1}">{metadata}</volume>'
        first += len(mesh.faces)
    model = format_model(format_object(1, trimesh.util.concatenate([mesh for _, mesh in volumes])), items)
    return parse_package(
        model, {"Metadata/Slic3r_PE_model.config": f'<config><object id="1">{config}</object></config>'}
    )


def format_nested_model(copy_count, depth):
    objects = format_object(1) + "".join(
        format_assembly(level + 2, [(level + 1, 2 * index * np.eye(3)[level % 3]) for index in range(copy_count)])
        for level in range(depth)
    )
    return format_model(objects, f'<item objectid="{depth + 1}"/>')


@pytest.mark.parametrize(
    ("unit", "millimeters"),
    [
        (None, 1),
        ("micron", 1e-3),
        ("millimeter", 1),
        ("centimeter", 10),
        ("inch", 25.4),
        ("foot", 304.8),
        ("meter", 1e3),
    ],
)
def test_parse_3mf_reports_unit_without_scaling(unit, millimeters):
    mesh = parse_package(format_model(format_object(1), attributes=f'unit="{unit}"' if unit else ""))
    assert mesh.extents.tolist() == [1, 1, 1]
    assert unit_conversion(mesh.units, "mm") == pytest.approx(millimeters)


@pytest.mark.parametrize(("copy_count", "depth"), [(20, 2), (4, 3)])
def test_parse_3mf_keeps_every_instance_of_nested_components(copy_count, depth):
    mesh = parse_package(format_nested_model(copy_count, depth))
    assert mesh.volume == pytest.approx(copy_count**depth)
    assert len(np.unique(mesh.vertices, axis=0)) == 8 * copy_count**depth


def test_parse_3mf_composes_transforms_in_double_precision_and_keeps_mirrored_winding():
    item = '<item objectid="2" transform="0 2 0 1 0 0 0 0 1 5411800.01 0 0"/>'
    mesh = parse_package(format_model(format_object(1) + format_assembly(2, [(1, (3, 0, 0))]), item))
    np.testing.assert_allclose(mesh.bounds, [[5411800.01, 6, 0], [5411801.01, 8, 1]], rtol=1e-12)
    assert mesh.volume == pytest.approx(2)


def test_parse_3mf_scopes_object_ids_and_units_to_their_part():
    objects = format_assembly(1, [(2, (20, 0, 0))], 'q:path="/3d/my%20part.model"') + format_object(2, HOLE)
    part = format_model(format_object(1) + format_assembly(2, [(1, (0, 0, 1))]), attributes='unit="centimeter"')
    model = format_model(objects, ITEM + '<item objectid="1" q:path="/3D/my part.model"/>', 'requiredextensions="q"')
    mesh = parse_package(model, {"3D/my part.model": part})
    np.testing.assert_allclose(mesh.bounds, [[0, 0, 0], [30, 10, 20]])
    assert mesh.volume == pytest.approx(2000)


def test_parse_3mf_ignores_unbuilt_objects_and_optional_markup():
    objects = format_object(1, extension='<s:vertex x="9" y="9"/><undeclared:color/>') + format_object(2, HOLE)
    objects += format_object(3, HOLE, 'type="other"')
    assert parse_package(format_model(objects, ITEM + '<item objectid="3"/>')).volume == pytest.approx(1)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (format_model(format_object(1), attributes='requiredextensions="q b"'), "extension http.*/beamlattice/"),
        (format_model(format_object(1, extension="<b:beamlattice/>")), "<beamlattice>"),
        (format_model(format_object(1, attributes='s:meshresolution="lowres"')), "slices"),
        (format_model(format_object(1), attributes='unit="yard"'), 'got "yard"'),
        (format_model(format_object(1), ""), "no items"),
        (format_model(format_object(1, attributes='type="other"')), 'type="other"'),
        (format_model(format_object(2)), "references object 1"),
        (format_model(2 * format_object(1)), "two objects with id 1"),
        (format_model("", '<item objectid="1" q:path="/3D/a.model"/>'), "a.model is missing"),
        (format_model(format_assembly(1, [(1, (0, 0, 0))])), "component of itself"),
        (format_nested_model(10, 12), "limit is 20,000,000"),
        (format_nested_model(1, 2000), "nested too deeply"),
    ],
    ids=lambda value: value if len(value) < 50 else "model",
)
def test_parse_3mf_rejects_with_reason(model, reason):
    with pytest.raises(MeshError, match=reason):
        parse_package(model)


@pytest.mark.parametrize("volume_type", ["ParameterModifier", "SupportBlocker", "SupportEnforcer"])
def test_parse_3mf_ignores_prusa_setting_volumes(volume_type):
    assert parse_prusa_volumes(("ModelPart", CUBE), (volume_type, HOLE)).volume == pytest.approx(1)


@pytest.mark.parametrize(
    ("hole", "volume"),
    [
        (HOLE, 0.75),
        (trimesh.Trimesh(HOLE.vertices, HOLE.faces[:, ::-1], process=False), 0.75),
        (trimesh.Trimesh(HOLE.triangles.reshape(-1, 3), np.arange(36).reshape(-1, 3), process=False), 0.75),
        (HOLE + HOLE.copy().apply_translation((0.125, 0, 0)), 1 - 0.625 * 0.5),
        (HOLE.copy().apply_translation((5, 0, 0)), 1),
    ],
    ids=["closed", "inverted", "unwelded", "overlapping shells", "disjoint"],
)
def test_parse_3mf_subtracts_negative_volume_from_each_instance(hole, volume):
    items = ITEM + '<item objectid="1" transform="1 0 0 0 1 0 0 0 1 0.5 0 1"/>'
    mesh = parse_prusa_volumes(("ModelPart", CUBE), ("NegativeVolume", hole), items=items)
    assert mesh.volume == pytest.approx(2 * volume)
    assert mesh.is_volume


def test_parse_3mf_rejects_open_negative_volume_and_unknown_volume_type():
    with pytest.raises(MeshError, match="not a closed manifold"):
        parse_prusa_volumes(("ModelPart", CUBE), ("NegativeVolume", trimesh.Trimesh(HOLE.vertices, HOLE.faces[1:])))
    with pytest.raises(MeshError, match='volume type "Lattice"'):
        parse_prusa_volumes(("ModelPart", CUBE), ("Lattice", HOLE))


def test_parse_3mf_gives_bambu_roles_to_components_that_share_a_mesh():
    subtypes = ["normal_part", "support_blocker", "negative_part"]
    parts = "".join(f'<part id="1" subtype="{subtype}"/>' for subtype in subtypes)
    objects = format_object(1) + format_assembly(2, [(1, (0, 0, 0)), (1, (5, 0, 0)), (1, (0.5, 0.5, 0))])
    mesh = parse_package(
        format_model(objects, '<item objectid="2"/>'),
        {"Metadata/model_settings.config": f'<config><object id="2">{parts}</object></config>'},
    )
    assert (*mesh.extents, mesh.volume) == pytest.approx((1, 1, 1, 0.75))
