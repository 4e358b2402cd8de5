# The starter preset: the model that comes with the package.
# Only the differences from the defaults are listed.

data:
  builtin: {shapes: 10400, everyday: true}
voxelize: {shapes_at_128: 650}
autoencoder:
  training: {steps: 1500, warmup: 50, ema: 0.99, validations: 4}
text:
  training: {steps: 10000, warmup: 50, ema: 0.995, validations: 5}
voxel: {runs: {}}
superres:
  network: {context: 1, width: 64}
  damage: 1.0
  thin_weight: 0.0
  training: {steps: 4000, validations: 3}
completion:
  modes: [points]
  training: {steps: 4500, warmup: 50, validations: 3}
placer:
  training: {steps: 1500, warmup: 50, ema: 0.99, validations: 3}
refiner:
  pretrained: false
  shapes: 1200
  cascade_share: 0.1
  training: {steps: 8000, learning_rate: 0.005, weight_decay: 0.05, ema: 0.99, validations: 8}
sampler: {method: ddpm, steps: 20, guidance: 2.5}
superres_sampler: {steps: 2, damage: 0.8}
export: {half: true}
ablate: {steps: 3000}
