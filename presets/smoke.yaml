# The smoke preset: every stage for a few steps, for tests.
# Only the differences from the defaults are listed.

data:
  builtin: {shapes: 60}
voxelize: {shapes_at_128: 16}
autoencoder:
  network: {widths: [64, 96], blocks: 1}
  training: {steps: 100, batch: 2, learning_rate: 0.01, warmup: 5, validations: 2}
text:
  network: {widths: [32], heads: 2, inner_width: 16}
  training: {steps: 60, batch: 8, learning_rate: 0.01, warmup: 5, validations: 2}
voxel:
  network: {width: 32, blocks: 1, components: 16}
  training: {steps: 150, batch: 4, learning_rate: 0.01, warmup: 5, validations: 2}
prior:
  network: {width: 32, blocks: 1}
  training: {steps: 150, batch: 64, learning_rate: 0.02, warmup: 5, validations: 2}
superres:
  network: {context: 1, width: 32, blocks: 1}
  training: {steps: 60, batch: 2, warmup: 5, validations: 2}
completion:
  modes: [voxels, points]
  network: {widths: [16, 32], blocks: [0, 0]}
  encoder: {width: 8}
  training: {steps: 120, batch: 4, learning_rate: 0.01, warmup: 5, ema: 0.9, validations: 2}
placer:
  width: 64
  training: {steps: 200, batch: 32, learning_rate: 0.01, warmup: 5, validations: 2}
refiner:
  shapes: 2
  training: {steps: 4, batch: 64, warmup: 2, validations: 2}
classifier:
  network: {widths: [8, 16]}
  training: {steps: 20, batch: 8, warmup: 5, validations: 2}
prior_sampler: {steps: 6}
sampler: {steps: 4}
voxel_sampler: {steps: 4, spacing: sqrt}
completion_sampler: {steps: 4}
rework: {steps: 4}
sample: {shapes: 6, repeated_prompts: 1, prompts: [a chair]}
sample_cascade: {shapes: 6, seeds: [0, 1]}
evaluate:
  clip_shapes: 2
  kid_shapes: 3
  superres_shapes: 2
  surface_shapes: 2
  completion_shapes: 2
  sets: {points: 256, emd_points: 64, draws: 2}
ablate: {enabled: true, steps: 10}
