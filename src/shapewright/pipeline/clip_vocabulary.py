"""The nouns among which CLIP chooses for a shape without a name."""

NOUNS_BY_TOPIC = {
    "furniture": (
        "armchair, bed, bench, bookcase, cabinet, chair, chest of drawers, desk, lamp, mirror, office chair, pillow, "
        "shelf, sofa, stool, table, wardrobe"
    ),
    "household": (
        "bathtub, broom, bucket, candle, clock, clothes hanger, fan, fireplace, microwave, picture frame, piano, "
        "refrigerator, sink, stove, toaster, toilet, trash can, umbrella, washing machine"
    ),
    "containers": "bag, barrel, basket, bottle, box, can, crate, flower pot, jar, jug, pallet, suitcase, vase",
    "tableware": "bowl, cooking pot, cup, fork, frying pan, knife, mug, plate, spatula, spoon, teapot, wine glass",
    "food": "apple, banana, bread, burger, cake, carrot, donut, egg, ice cream, mushroom, pear, pizza, pumpkin",
    "devices": "camera, game controller, headphones, keyboard, laptop, loudspeaker, monitor, telephone, television",
    "tools": (
        "anchor, anvil, axe, brush, chain, drill, gear, hammer, hook, key, ladder, padlock, pencil, pliers, rake, saw, "
        "scissors, screw, screwdriver, shovel, wheel, wheelbarrow, wrench"
    ),
    "weapons": "arrow, bullet, cannon, pistol, rifle, shield, spear, sword",
    "vehicles": (
        "airplane, bicycle, boat, bus, car, helicopter, motorcycle, rocket, ship, skateboard, spaceship, submarine, "
        "tank, tractor, train, truck"
    ),
    "animals": (
        "bear, bird, cat, cow, crab, deer, dinosaur, dog, dragon, duck, elephant, fish, frog, giraffe, horse, insect, "
        "lion, pig, rabbit, shark, sheep, snake, spider, turtle, whale"
    ),
    "figures": "bust, hand, head, person, robot, skull",
    "clothing": "boot, crown, glasses, hat, helmet, ring, shoe",
    "structures": (
        "arch, bridge, building, castle, column, door, fence, fountain, gravestone, house, sign, staircase, "
        "street lamp, tent, tower, traffic cone, window"
    ),
    "nature": "cactus, flower, leaf, potted plant, rock, tree",
    "leisure": "bell, book, chess piece, coin, dice, drum, dumbbell, guitar, trophy, violin",
}
NOUNS = [noun for nouns in NOUNS_BY_TOPIC.values() for noun in nouns.split(", ")]
# These compete with NOUNS and give no caption, so that a featureless shape is not assigned the nearest noun.
REJECTION_NOUNS = [
    *("abstract shape", "block", "cone", "cube", "cylinder", "disc", "flat panel", "machine part", "ornament"),
    *("rod", "sphere", "symbol", "wall"),
]
