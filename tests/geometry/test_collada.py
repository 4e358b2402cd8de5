import numpy as np
import pytest
import trimesh
from trimesh.units import unit_conversion

from shapewright.errors import MeshError
from shapewright.geometry.reading import parse_mesh

# A 3 × 3 square, and a 1 × 1 square at its center.
POINTS = [(0, 0, 0), (3, 0, 0), (3, 3, 0), (0, 3, 0), (1, 1, 0), (2, 1, 0), (2, 2, 0), (1, 2, 0)]
INPUT = '<input semantic="VERTEX" source="#vertices" offset="0"/>'
SQUARE = f'<triangles count="2" material="missing">{INPUT}<p>0 1 2 0 2 3</p></triangles>'
INSTANCE = '<instance_geometry url="#mesh"/>'


def format_source(source_id, rows):
    values = " ".join(map(str, np.ravel(rows)))
    return (
        f'<source id="{source_id}"><float_array>{values}</float_array><technique_common>'
        f'<accessor count="{len(rows)}" stride="{np.size(rows[0])}"/></technique_common></source>'
    )


def format_geometry(primitives=SQUARE, points=POINTS, geometry_id="mesh"):
    vertices = '<vertices id="vertices"><input semantic="POSITION" source="#positions"/></vertices>'
    body = format_source("positions", points) + vertices + primitives
    return f'<geometry id="{geometry_id}"><mesh>{body}</mesh></geometry>'


def parse_document(geometries=None, node=INSTANCE, libraries="", asset=""):
    text = (
        f'<COLLADA xmlns="http://www.collada.org/2008/03/COLLADASchema"><asset>{asset}</asset>{libraries}'
        f"<library_geometries>{geometries or format_geometry()}</library_geometries><library_visual_scenes>"
        f'<visual_scene id="unused"/><visual_scene id="scene"><node id="mesh">{node}</node></visual_scene>'
        '</library_visual_scenes><scene><instance_visual_scene url="#scene"/></scene></COLLADA>'
    )
    return parse_mesh(text.encode(), ".dae")


def format_nested_nodes(copy_count, depth):
    nodes = f'<node id="level0">{INSTANCE}</node>'
    for level in range(depth):
        copies = "".join(
            f'<node><translate>0 0 {index * copy_count**level}</translate><instance_node url="#level{level}"/></node>'
            for index in range(copy_count)
        )
        nodes += f'<node id="level{level + 1}">{copies}</node>'
    return {"node": f'<instance_node url="#level{depth}"/>', "libraries": f"<library_nodes>{nodes}</library_nodes>"}


@pytest.mark.parametrize(
    ("asset", "meters", "up"),
    [
        ("", 1, "y"),
        ('<unit meter="0.02539999969303608"/><up_axis>Z_UP</up_axis>', 0.0254, "z"),
        ('<unit name="meter" meter="0,25"/><up_axis> X_UP </up_axis>', 0.25, "x"),
    ],
)
def test_parse_dae_reports_unit_and_up_axis_without_changing_coordinates(asset, meters, up):
    points = np.add(POINTS, 5411800.01)
    mesh = parse_document(format_geometry(points=points), asset=asset)
    assert np.array_equal(mesh.vertices, points[:4])
    assert (unit_conversion(mesh.units, "meters"), mesh.metadata["up"]) == (pytest.approx(meters), up)


@pytest.mark.parametrize(
    ("tag", "body", "area"),
    [
        ("triangles", '<input semantic="NORMAL" offset="1"/><p>0 9 1 9 2 9</p>', 4.5),
        ("polylist", "<vcount>4 3</vcount><p>1 2 3 6 0 1 3</p>", 7.5),
        ("polygons", "<p>0 1 2</p><p>0 2 3</p>", 9),
        ("polygons", "<ph><p>0 1 2 3</p><h>4 5 6 7</h></ph>", 8),
        ("polygons", "<ph><p>0 1 2 3</p><h>7 6 5 4</h></ph>", 8),
        ("tristrips", "<p>0 1 3 2</p><p>4 5 7 6</p>", 10),
        ("trifans", "<p>0 1 2 3</p><p>4 5 6 7</p>", 10),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_parse_dae_triangulates_each_primitive_with_its_winding(tag, body, area, sign):
    primitives = f'<{tag} count="1">{INPUT}{body}</{tag}><lines count="1">{INPUT}<p>0 7</p></lines>'
    mesh = parse_document(format_geometry(primitives, np.multiply(POINTS, (sign, 1, 1))))
    assert mesh.area == pytest.approx(area)
    assert (mesh.face_normals[:, 2] == sign).all()


def test_parse_dae_composes_transforms_in_document_order():
    matrix = "<matrix>1 0 0 10 0 1 0 0 0 0 1 0 0 0 0 1</matrix>"
    child = f"<node><translate>1 0 0</translate><scale>2 1 1</scale>{INSTANCE}</node>"
    mesh = parse_document(node=f"{matrix}<rotate>0 0 1 90</rotate>{child}<node><lookat/></node>")
    np.testing.assert_allclose(mesh.bounds, [[7, 1, 0], [10, 7, 0]], atol=1e-12)


def test_parse_dae_keeps_every_instance_of_nested_nodes():
    mesh = parse_document(**format_nested_nodes(20, 2))
    assert np.array_equal(np.unique(mesh.vertices[:, 2], return_counts=True), [np.arange(400), np.full(400, 4)])


def test_parse_dae_reads_file_written_by_pycollada():
    box = trimesh.creation.box(bounds=[[1, 2, 3], [2, 4, 6]])
    mesh = parse_mesh(trimesh.exchange.dae.export_collada([box, box.copy().apply_scale(2)]), ".dae")
    assert mesh.volume == pytest.approx(54)


def test_parse_dae_places_skin_by_its_joints_and_not_its_node():
    inverse_binds = [np.eye(4), trimesh.transformations.translation_matrix((0, 0, -1))]
    skin = (
        '<skin source="#mesh"><bind_shape_matrix>2 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1</bind_shape_matrix>'
        '<source id="names"><Name_array>hip knee</Name_array></source>'
        f"{format_source('binds', inverse_binds)}{format_source('weights', [1, 0.5])}"
        '<joints><input semantic="JOINT" source="#names"/><input semantic="INV_BIND_MATRIX" source="#binds"/></joints>'
        '<vertex_weights><input semantic="JOINT" offset="0"/><input semantic="WEIGHT" source="#weights" offset="1"/>'
        "<vcount>1 1 2 1 0 0 0 0</vcount><v>0 0 1 0 0 1 1 1 -1 0</v></vertex_weights></skin>"
    )
    mesh = parse_document(
        node='<node sid="hip"><translate>0 0 10</translate><node sid="knee"><translate>0 0 5</translate></node></node>'
        '<node><scale>9 9 9</scale><instance_controller url="#skin"/></node>',
        libraries=f'<library_controllers><controller id="skin">{skin}</controller></library_controllers>',
    )
    assert mesh.vertices.tolist() == [[0, 0, 10], [6, 0, 14], [6, 3, 12], [0, 3, 0]]


@pytest.mark.parametrize(("method", "side_length"), [("NORMALIZED", 6), ("RELATIVE", 7.5)])
def test_parse_dae_applies_morph_weights(method, side_length):
    morph = (
        f'<morph source="#mesh" method="{method}"><source id="names"><IDREF_array>target</IDREF_array></source>'
        f'{format_source("weights", [0.5])}<targets><input semantic="MORPH_TARGET" source="#names"/>'
        '<input semantic="MORPH_WEIGHT" source="#weights"/></targets></morph>'
    )
    mesh = parse_document(
        format_geometry() + format_geometry("", np.multiply(POINTS, 3), "target"),
        '<instance_controller url="#morph"/>',
        f'<library_controllers><controller id="morph">{morph}</controller></library_controllers>',
    )
    assert mesh.area == side_length**2


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"node": '<instance_geometry url="other.dae#mesh"/>'}, "another file"),
        ({"node": '<instance_geometry url="#missing"/>'}, "does not define"),
        ({"node": '<instance_node url="#mesh"/>'}, "instance of itself"),
        ({"node": f"<skew>45 0 1 0 1 0 0</skew>{INSTANCE}"}, "<skew>"),
        ({"node": f'<asset><unit meter="0.01"/></asset>{INSTANCE}'}, "overrides the unit"),
        ({"node": ""}, "no faces"),
        ({"asset": '<unit meter="0"/>'}, "positive number"),
        ({"geometries": '<geometry id="mesh"><brep/></geometry>'}, "<brep>"),
        ({"geometries": format_geometry(SQUARE.replace('"2"', '"3"'))}, "declares 9 corners"),
        ({"geometries": format_geometry(SQUARE.replace("2 3<", "2 -1<"))}, "does not exist"),
        ({"geometries": format_geometry().replace('"8"', '"8000000000"')}, "declares count=8000000000"),
        ({"geometries": format_geometry(SQUARE.replace('"2"', '"30000000"'))}, "limit is 20,000,000"),
        (format_nested_nodes(10, 12), "limit is 20,000,000"),
    ],
)
def test_parse_dae_rejects_with_reason(arguments, reason):
    with pytest.raises(MeshError, match=reason):
        parse_document(**arguments)
