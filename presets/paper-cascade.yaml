# The paper-cascade preset: SDF-Diffusion as published, for ShapeNet.
# Only the differences from the defaults are listed.

data:
  source: shapenet  # the paper's 13 classes
  files: {meshes: shapenet, splits: splits.csv}
# The paper uses every shape at 128³, about 43,000. A shapes_at_128 above that count does the same.
voxelize: {engine: mesh2sdf, truncation: 1.0, keep_offset: true, shapes_at_128: 5000}
text: {enabled: false}
voxel:
  runs:
    airplane: {categories: [airplane], by_category: false}
    car: {categories: [car], by_category: false}
    chair: {categories: [chair], by_category: false}
    all: {categories: [], by_category: true}
  network:
    backbone: unet
    fold: 1
    widths: [64, 128, 256]
    blocks: [4, 4, 4]
    kernels: [3, 3, 3]
    heads: 1
    dropout: 0.1
  paired: false
  clusters: 0
  truncation: 1.0
  diffusion: {schedule: linear, loss: l2, told: signal}
  training:
    steps: 950000
    batch: 32
    optimizer: adamw
    learning_rate: 0.0001
    betas: [0.9, 0.999]
    weight_decay: 0.0
    warmup: 950
    cooldown: 0.9
    mirror: false
    validations: 200
superres:
  network:
    backbone: unet
    fold: 1
    widths: [64, 128, 256]
    blocks: [4, 4, 4]
    kernels: [3, 3, 3]
    heads: 1
    dropout: 0.1
  truncation: 1.0
  diffusion: {schedule: linear}
  damage: 0.0
  empty_share: 1.0
  training:
    steps: 950000
    batch: 32
    optimizer: adamw
    learning_rate: 0.0001
    betas: [0.9, 0.999]
    weight_decay: 0.0
    warmup: 950
    cooldown: 0.9
    ema: 0.0
    validations: 200
completion:
  network:
    fold: 1
    widths: [64, 128, 256]
    blocks: [4, 4, 4]
    kernels: [3, 3, 3]
    heads: 1
    dropout: 0.1
  encoder: {blocks: 5}
  truncation: 1.0
  diffusion: {schedule: linear, loss: l2, told: signal}
  training:
    steps: 950000
    batch: 32
    optimizer: adamw
    learning_rate: 0.0001
    betas: [0.9, 0.999]
    weight_decay: 0.0
    warmup: 950
    cooldown: 0.9
    ema: 0.99
    mirror: false
    validations: 200
placer:
  width: 512
  training: {steps: 5000, batch: 256, learning_rate: 0.002}
voxel_sampler: {method: ddim, steps: 50, spacing: leading}
completion_sampler: {method: ddim, steps: 50, spacing: leading}
superres_sampler: {steps: 50, spacing: leading, tiled: false, damage: 0.0}
sample_cascade: {shapes: 5000}
evaluate:
  superres_shapes: 200
  completion_shapes: 200
  sets: {emd_points: 2048, normalise: none, draws: 3}
