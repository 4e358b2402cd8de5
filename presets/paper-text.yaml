# The paper-text preset: Diffusion-SDF as published, for ShapeNet and Text2Shape.
# Only the differences from the defaults are listed.

data:
  source: shapenet  # the autoencoder trains on its 13 classes, and text diffusion on chairs and tables
  files: {meshes: shapenet, captions: captions.tablechair.csv}
  captions: {id_column: modelId, text_column: description}
  split: {test: 0.05}
voxelize: {engine: mesh2sdf, truncation: 6.4, keep_offset: true, shapes_at_128: 0}
text_encoder: {name: ViT-L-14-quickgelu, padded: true}
autoencoder:
  network:
    backbone: conv
    widths: [32, 64, 128, 128]
    blocks: 2
    channels: 8
    truncation: 6.4
  kl_weight: 3.05e-11
  latent_noise: 0.0
  training:
    steps: 230000
    batch: 16
    optimizer: adamw
    learning_rate: 4.5e-06
    betas: [0.5, 0.9]
    weight_decay: 0.0
    warmup: 0
    cooldown: 1.0
    ema: 0.0
    mirror: false
    validations: 120
text:
  network:
    fold: 1
    widths: [192, 384, 768]
    blocks: 2
    kernel: 3
    heads: 8
    feed_forward: 4
    text_summary: false
    inner_width: 192
    inner_depth: 1
  diffusion: {schedule: scaled-linear, predict: noise, loss: l1}
  caption_dropout: 0.2
  training:
    categories: [chair, table]
    steps: 130000
    batch: 48
    optimizer: adamw
    learning_rate: 0.0001
    betas: [0.9, 0.999]
    warmup: 10000
    cooldown: 0.0
    ema: 0.0
    mirror: false
    validations: 50
voxel:
  runs: {}
  paired: false
  clusters: 0
superres: {resolutions: []}
placer:
  width: 512
  training: {steps: 5000, batch: 256, learning_rate: 0.002}
classifier:
  network: {widths: [32, 64, 128, 256]}
  training: {steps: 10000, batch: 64, learning_rate: 0.002}
sampler: {method: ddim, steps: 50, spacing: sqrt, guidance: 5.0}
rework:
  method: ddim
  steps: 50
  spacing: sqrt
  guidance: 5.0
  resamples: 0
  strength: 0.7
sample: {categories: [chair], shapes: 1000, repeated_prompts: 100}
evaluate:
  clip_shapes: 1000
  completion_shapes: 200
  sets: {emd_points: 512, draws: 3}
ablate: {enabled: true, steps: 130000}
