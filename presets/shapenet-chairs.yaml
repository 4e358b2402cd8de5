# The shapenet-chairs preset: the papers' chair benchmark, on PC15k's point clouds with the Text2Shape captions.
# Only the differences from the defaults are listed.

data:
  source: shapenet
  files: {meshes: ShapeNetCore.v2.PC15k, captions: captions.tablechair.csv}
  categories: [chair]
voxelize: {shapes_at_128: 0}
text: {latent: false}
voxel:
  network: {width: 128, blocks: 6}
  training: {steps: 5400, learning_rate: 0.004, ema: 0.995}
prior:
  network: {width: 192}
  caption_dropout: 0.4
  training: {steps: 3200, batch: 1024}
superres:
  resolutions: [64]
  training: {steps: 6000}
prior_sampler: {guidance: 1.2}
superres_sampler: {damage: 0.9}
sample: {shapes: 662, seed_count: 3, repeated_prompts: 60}
sample_cascade: {shapes: 662, seeds: [0, 1, 2]}
evaluate:
  clip_shapes: 120
  kid_shapes: 100
  sets: {emd_points: 64, draws: 10}
