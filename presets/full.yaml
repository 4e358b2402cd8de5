# The full preset: larger networks and the ablations, meant for a GPU.
# Only the differences from the defaults are listed.

data:
  builtin: {shapes: 12000}
voxelize: {shapes_at_128: 2000}
autoencoder:
  network: {widths: [384, 768], blocks: 3}
  training:
    steps: 15000
    batch: 32
    learning_rate: 0.002
    warmup: 200
    ema: 0.995
    validations: 20
text:
  network: {widths: [256, 384], blocks: 2, heads: 8, inner_width: 128, inner_depth: 1}
  training:
    steps: 20000
    batch: 128
    learning_rate: 0.0015
    warmup: 200
    ema: 0.998
    validations: 20
voxel:
  network: {width: 256, blocks: 10}
  training:
    steps: 15000
    batch: 128
    learning_rate: 0.002
    warmup: 200
    ema: 0.998
    validations: 20
prior:
  network: {width: 256, blocks: 6}
  training: {steps: 8000, batch: 1024, learning_rate: 0.004}
superres:
  network: {width: 192, blocks: 4}
  training:
    steps: 15000
    batch: 16
    learning_rate: 0.005
    warmup: 200
    ema: 0.995
    validations: 20
completion:
  modes: [voxels, points]
  network: {widths: [96, 256], blocks: [1, 2], heads: 8}
  encoder: {width: 64, blocks: 2}
  training:
    steps: 10000
    batch: 64
    learning_rate: 0.002
    warmup: 200
    ema: 0.998
    validations: 20
placer:
  width: 512
  training: {steps: 5000, batch: 256, learning_rate: 0.002}
refiner:
  shapes: 1000
  training: {steps: 4000, learning_rate: 0.002, ema: 0.99}
classifier:
  network: {widths: [32, 64, 128, 256]}
  training: {steps: 2000, batch: 64, learning_rate: 0.002}
sampler: {steps: 16, guidance: 2.0}
voxel_sampler: {steps: 16}
rework: {steps: 32}
sample: {shapes: 1000, repeated_prompts: 50}
sample_cascade: {shapes: 1000}
evaluate:
  clip_shapes: 300
  kid_shapes: 300
  superres_shapes: 200
  surface_shapes: 100
  completion_shapes: 200
  sets: {emd_points: 512, draws: 3}
ablate: {enabled: true, steps: 3000}
