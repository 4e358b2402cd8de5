# Made from the preset "quick". docs/params.md explains every key.
format_version: 2             # of this file; `shapewright update` sets it

data:
  source: builtin             # builtin | folder | sweethome3d | shapenet | objaverse
  files: {}                   # such as {meshes: my-meshes, captions: captions.csv}
  urls: []                    # instead of files.meshes
  categories: []              # empty: all, or for shapenet the papers' 13 classes
  up: ''                      # such as z; empty: a public dataset's own, else estimated for each mesh
  front: ''
  captions:
    id_column: id
    text_column: caption
    category_column: ''       # empty: categories come from directory names
  generate_captions: [names, proportions] # for shapes that have none; also: clip
  builtin:
    shapes: 3000
    seed: 0
    everyday: false           # seven more categories, and prompt-like captions
  split:                      # used if there is no splits table
    val: 0.1
    test: 0.1
    seed: 0

init_from: {}                 # such as {text: models/first}, a copy of data/model

voxelize:
  engine: numba               # numba | mesh2sdf
  offset: 1.0
  truncation: 2.0             # cells
  keep_offset: false
  shapes_at_128: 500

text_encoder:
  name: ViT-B-32-quickgelu
  pretrained: openai
  padded: false

autoencoder:
  network:
    backbone: mlp             # mlp | conv
    widths: [192, 320]
    blocks: 2
    channels: 8
    truncation: 2.0           # cells
  kl_weight: 1.0e-06
  latent_noise: 0.4
  training:
    steps: 1200
    batch: 8
    optimizer: muon           # muon | adamw
    learning_rate: 0.004
    betas: [0.9, 0.99]
    weight_decay: 0.01
    warmup: 30
    cooldown: 0.7
    ema: 0.95
    mirror: true
    validations: 6
    seed: 0
    categories: []            # empty: all

text:
  enabled: true               # false: the model takes no prompts
  latent: true                # train the autoencoder and this denoiser, which editing needs
  network:
    fold: 2                   # 1 | 2 | 4
    widths: [128]
    blocks: 1
    kernel: 1                 # 1 | 3
    heads: 4
    feed_forward: 2
    text_summary: true
    inner_width: 64
    inner_depth: 0
    inner_network: true
    inner_attention: true
    inner_concat: true
  diffusion:
    schedule: high-noise      # cosine | mid-noise | high-noise | higher-noise | scaled-linear | linear
    predict: clean            # clean | noise | velocity
    loss: rms                 # rms | balanced | l2 | l1
    told: step                # step | signal
  caption_dropout: 0.1
  training:
    steps: 2000
    batch: 64
    optimizer: muon           # muon | adamw
    learning_rate: 0.004
    betas: [0.9, 0.99]
    weight_decay: 0.01
    warmup: 30
    cooldown: 0.7
    ema: 0.98
    mirror: true
    validations: 10
    seed: 0
    categories: []            # empty: all

voxel:
  runs:                       # one 32³ model each; {} is none
    all: {categories: [], by_category: true}
  network:
    backbone: mixer           # mixer | unet
    width: 96
    blocks: 4
    components: 96            # of the shape descriptor
  paired: true                # concatenate each cell with its mirror image
  clusters: 384               # unet only: of similar shapes; 0 is none
  truncation: 2.0             # cells
  diffusion:
    schedule: mid-noise       # cosine | mid-noise | high-noise | higher-noise | scaled-linear | linear
    predict: clean
    loss: balanced            # rms | balanced | l2 | l1
    told: step                # step | signal
  training:
    steps: 2400
    batch: 16
    optimizer: muon           # muon | adamw
    learning_rate: 0.005
    betas: [0.9, 0.99]
    weight_decay: 0.01
    warmup: 30
    cooldown: 0.7
    ema: 0.99
    mirror: true
    validations: 6
    seed: 0

prior:
  network:
    width: 128
    blocks: 4
  diffusion:
    schedule: cosine          # cosine | mid-noise | high-noise | higher-noise | scaled-linear | linear
    predict: velocity
    loss: l2                  # rms | balanced | l2 | l1
    told: step                # step | signal
  caption_dropout: 0.3
  caption_noise: 0.5          # in standard deviations of the caption features
  training:
    steps: 3000
    batch: 512
    optimizer: muon           # muon | adamw
    learning_rate: 0.008
    betas: [0.9, 0.99]
    weight_decay: 0.01
    warmup: 30
    cooldown: 0.7
    ema: 0.99
    mirror: true
    validations: 20
    seed: 0

superres:
  resolutions: [64, 128]      # one model each; [] is none
  network:
    backbone: mlp
    stride: 2                 # 2 | 4 | 8
    context: 2
    width: 96
    blocks: 3
  truncation: 1.5             # cells
  diffusion:
    schedule: high-noise      # cosine | mid-noise | high-noise | higher-noise | scaled-linear | linear
    predict: clean
    loss: l1                  # rms | balanced | l2 | l1
    told: signal              # step | signal
  damage: 1.5                 # maximum degradation level of the coarse grid
  thin_weight: 3.0            # extra loss for not restoring a degraded interior
  empty_share: 0.02
  training:
    steps: 3000
    batch: 4
    optimizer: muon           # muon | adamw
    learning_rate: 0.01
    betas: [0.9, 0.99]
    weight_decay: 0.01
    warmup: 30
    cooldown: 0.7
    ema: 0.98
    mirror: true
    validations: 6
    seed: 0
    categories: []            # empty: all

completion:
  modes: []                   # one model each: [voxels, points]
  network:
    backbone: unet
    fold: 4                   # 1 | 2 | 4 | 8
    widths: [48, 128]
    blocks: [0, 1]
    kernels: [3, 1]
    heads: 4
    dropout: 0.0
  encoder:
    width: 32
    blocks: 1
  truncation: 2.0             # cells
  diffusion:
    schedule: higher-noise    # cosine | mid-noise | high-noise | higher-noise | scaled-linear | linear
    predict: clean
    loss: rms                 # rms | balanced | l2 | l1
    told: step                # step | signal
  scans: 0.5                  # fraction of clouds that are single-view scans
  misplaced: 0.3              # fraction of shapes with pose jitter
  training:
    steps: 7000
    batch: 16
    optimizer: muon           # muon | adamw
    learning_rate: 0.004
    betas: [0.9, 0.99]
    weight_decay: 0.01
    warmup: 30
    cooldown: 0.7
    ema: 0.995
    mirror: true
    validations: 4
    seed: 0
    categories: []            # empty: all

placer:
  width: 256
  training:
    steps: 1000
    batch: 64
    optimizer: muon           # muon | adamw
    learning_rate: 0.004
    betas: [0.9, 0.99]
    weight_decay: 0.01
    warmup: 30
    cooldown: 0.7
    ema: 0.98
    mirror: true
    validations: 4
    seed: 0
    categories: []            # empty: all

refiner:
  enabled: true               # false: meshes are not sharpened
  pretrained: true            # start from the starter's refiner, which has this network
  network:
    width: 256
    blocks: 2
  shapes: 64                  # training meshes
  cascade_share: 0.5          # of those; the rest go through the autoencoder
  training:
    steps: 200
    batch: 1024
    optimizer: muon           # muon | adamw
    learning_rate: 0.001
    betas: [0.9, 0.99]
    weight_decay: 0.01
    warmup: 30
    cooldown: 0.7
    ema: 0.9
    mirror: true
    validations: 4
    seed: 0
    categories: []            # empty: all

classifier:
  network:
    widths: [16, 32, 64]
  training:
    steps: 300
    batch: 32
    optimizer: muon           # muon | adamw
    learning_rate: 0.004
    betas: [0.9, 0.99]
    weight_decay: 0.01
    warmup: 20
    cooldown: 0.7
    ema: 0.9
    mirror: true
    validations: 5
    seed: 0
    categories: []            # empty: all

prompt_run: auto              # auto | a voxel run | '' for the latent model

prior_sampler:
  method: ddpm                # dpm++ | ddim | ddpm
  steps: 50
  spacing: even               # even | leading | sqrt
  guidance: 1.0
  autoguidance: 1.2           # away from a Gaussian prior; 1 is none
  temperature: 1.05           # scales the noise; more gives more varied shapes

sampler:
  method: dpm++               # dpm++ | ddim | ddpm
  steps: 9
  spacing: even               # even | leading | sqrt
  guidance: 1.25

voxel_sampler:
  method: ddpm                # dpm++ | ddim | ddpm
  steps: 6
  spacing: even               # even | leading | sqrt

completion_sampler:
  method: ddpm                # dpm++ | ddim | ddpm
  steps: 12
  spacing: even               # even | leading | sqrt

superres_sampler:
  method: ddim                # dpm++ | ddim | ddpm
  steps: 1
  spacing: even               # even | leading | sqrt
  tiled: true                 # only tiles near the surface; false: the whole volume
  damage: 1.2                 # degradation level assumed for generated grids

rework:                       # completion and editing by text
  method: ddpm                # dpm++ | ddim | ddpm
  steps: 20
  spacing: even               # even | leading | sqrt
  guidance: 4.0
  resamples: 1
  strength: 0.75

export:
  half: false                 # store weights in float16

sample:
  split: val                  # tune on val; score test once, for publication
  categories: []              # empty: all
  shapes: 200
  repeated_prompts: 12
  prompts: []                 # for the gallery; empty: one for each category
  seed: 0
  seed_count: 1

sample_cascade:
  resolution: 64              # 32 | 64
  shapes: 200
  seeds: [0]

evaluate:
  clip:
    name: ViT-B-32-quickgelu
    pretrained: openai
  clip_shapes: 36
  kid_shapes: 40              # 0: no kernel distance
  superres_shapes: 48
  surface_shapes: 12
  completion_shapes: 8
  sets:
    distances: [cd, emd]
    points: 2048
    emd_points: 128
    normalise: grid
    draws: 1
    seed: 0
  source_distances: [cd]

ablate:
  enabled: false
  steps: 1000
