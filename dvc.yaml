# Each stage lists its params and its data. Its code is pins/STAGE.json, the digests of all modules that its script
# imports, which check_params rewrites at every `dvc repro`.
stages:
  check_params:
    cmd: python -m flows check_params
    always_changed: true
    outs:
      - pins: {cache: false, persist: true}
      - data/inputs/checked: {persist: true}
      - data/origins/checked: {persist: true}
      - data/cascade/checked: {persist: true}
      - data/completion/checked: {persist: true}

  inputs:
    foreach: ${data.files}
    do:
      cmd: python -m flows inputs ${key}
      deps: [pins/inputs.json, "${item}"]
      outs: ["data/inputs/${key}.digest"]

  download:
    cmd: python -m flows download
    params: [data.source, data.files, data.urls, data.builtin, data.categories]
    deps: [pins/download.json]
    outs: [data/source]

  catalog:
    cmd: python -m flows catalog
    params: [data, text.enabled]
    deps: [pins/catalog.json, data/inputs, data/source]
    outs:
      - data/catalog/meshes.zip
      - data/catalog/shapes.json
      - data/catalog/captions.json
      - data/catalog/skipped.json
      - data/catalog/twins.json
      - splits.lock: {cache: false, persist: true}

  forecast:
    cmd: python -m flows forecast
    deps: [
      pins/forecast.json, data/catalog/captions.json, data/catalog/meshes.zip, data/catalog/shapes.json, params.yaml,
    ]
    outs: [data/forecast]

  voxelize:
    cmd: python -m flows voxelize
    params: [voxelize]
    deps: [pins/voxelize.json, data/catalog/meshes.zip, data/catalog/shapes.json, data/forecast]
    outs: [data/grids.zarr, data/grids-skipped.json]

  embed_captions:
    cmd: python -m flows embed_captions
    params: [text_encoder, text.enabled]
    deps: [pins/embed_captions.json, data/catalog/captions.json]
    outs: [data/embeddings.zarr, data/long-captions.json]

  survey:
    cmd: python -m flows survey
    deps: [
      pins/survey.json, data/catalog/captions.json, data/catalog/skipped.json, data/catalog/twins.json,
      data/grids-skipped.json, data/grids.zarr, data/long-captions.json,
    ]
    outs: [reports/data]

  origins:
    foreach: ${init_from}
    do:
      cmd: python -m flows origins ${key}
      deps: [pins/origins.json, "${item}"]
      outs: ["data/origins/${key}.digest"]

  starts:
    cmd: python -m flows starts
    params: [init_from, voxelize, text_encoder, voxel.runs, superres.resolutions, completion.modes, refiner.pretrained]
    deps: [pins/starts.json, data/origins, reports/data]
    outs: [
      data/starts/autoencoder, data/starts/text, data/starts/voxel, data/starts/superres, data/starts/completion,
      data/starts/placer, data/starts/refiner,
    ]

  train_autoencoder:
    cmd: python -m flows train_autoencoder
    params: [autoencoder, text.enabled, text.latent]
    deps: [pins/train_autoencoder.json, data/grids.zarr, data/starts/autoencoder]
    outs:
      - data/autoencoder
      - reports/curves/autoencoder.csv: {cache: false}

  cache_latents:
    cmd: python -m flows cache_latents
    params: [text.enabled, text.latent]
    deps: [pins/cache_latents.json, data/autoencoder, data/grids.zarr]
    outs: [data/latents.zarr]

  train_text:
    cmd: python -m flows train_text
    params: [text]
    deps: [
      pins/train_text.json, data/autoencoder, data/embeddings.zarr, data/grids.zarr, data/latents.zarr,
      data/starts/autoencoder, data/starts/text,
    ]
    outs:
      - data/text
      - reports/curves/text.csv: {cache: false}

  train_voxel:
    foreach: ${voxel.runs}
    do:
      cmd: python -m flows train_voxel ${key}
      params: [
        "voxel.runs.${key}", voxel.network, voxel.paired, voxel.clusters, voxel.truncation, voxel.diffusion,
        voxel.training,
      ]
      deps: [pins/train_voxel.json, data/grids.zarr, data/starts/voxel]
      outs:
        - data/cascade/voxel-${key}
        - reports/curves/cascade/voxel-${key}.csv: {cache: false}

  train_prior:
    foreach: ${voxel.runs}
    do:
      cmd: python -m flows train_prior ${key}
      params: [prior, "voxel.runs.${key}", voxel.network, text.enabled]
      deps: [pins/train_prior.json, "data/cascade/voxel-${key}", data/embeddings.zarr, data/grids.zarr]
      outs:
        - data/cascade/prior-${key}
        - reports/curves/cascade/prior-${key}.csv: {cache: false}

  train_superres:
    foreach: ${superres.resolutions}
    do:
      cmd: python -m flows train_superres ${item}
      params: [
        superres.network, superres.truncation, superres.diffusion, superres.damage, superres.thin_weight,
        superres.empty_share, superres.training,
      ]
      deps: [pins/train_superres.json, data/grids.zarr, data/starts/superres]
      outs:
        - data/cascade/superres-${item}
        - reports/curves/cascade/superres-${item}.csv: {cache: false}

  train_completion:
    foreach: ${completion.modes}
    do:
      cmd: python -m flows train_completion ${item}
      params: [
        completion.network, completion.encoder, completion.truncation, completion.diffusion, completion.scans,
        completion.misplaced, completion.training,
      ]
      deps: [pins/train_completion.json, data/grids.zarr, data/starts/completion]
      outs:
        - data/completion/${item}
        - reports/curves/cascade/completion-${item}.csv: {cache: false}

  train_placer:
    cmd: python -m flows train_placer
    params: [placer, text.enabled, text.latent, completion.modes]
    deps: [pins/train_placer.json, data/grids.zarr, data/starts/placer]
    outs:
      - data/placer
      - reports/curves/placer.csv: {cache: false}

  train_refiner:
    cmd: python -m flows train_refiner
    params: [
      refiner, voxelize, text.enabled, text.latent,
      superres.resolutions, superres.truncation, superres.diffusion, superres.damage,
    ]
    deps: [
      pins/train_refiner.json, data/autoencoder, data/cascade, data/catalog/meshes.zip, data/grids.zarr,
      data/starts/refiner,
    ]
    outs:
      - data/refiner
      - reports/curves/refiner.csv: {cache: false}

  export:
    cmd: python -m flows export
    params: [
      text_encoder, text.enabled, text.latent, text.diffusion, text.training.categories, sampler,
      prompt_run, data.source,
      voxel.runs, voxel.network, voxel.diffusion, voxel_sampler, prior.diffusion, prior_sampler,
      superres.resolutions, superres.diffusion, superres_sampler,
      completion.modes, completion.diffusion, completion_sampler, rework, export,
    ]
    deps: [
      pins/export.json, data/autoencoder, data/cascade, data/catalog/captions.json, data/completion, data/grids.zarr,
      data/latents.zarr, data/placer, data/refiner, data/text,
    ]
    outs: [data/model]

  sample:
    cmd: python -m flows sample
    params: [
      sample, text_encoder, text.enabled, text.latent, text.diffusion, text.training.categories, sampler,
      prompt_run, data.source,
      voxel.runs, voxel.network, voxel.diffusion, voxel_sampler, prior.diffusion, prior_sampler,
      superres.resolutions, superres.diffusion, superres_sampler,
    ]
    deps: [
      pins/sample.json, data/autoencoder, data/cascade, data/catalog/captions.json, data/embeddings.zarr,
      data/grids.zarr, data/latents.zarr, data/text,
    ]
    outs: [data/samples.zarr]

  train_classifier:
    cmd: python -m flows train_classifier
    params: [classifier, text.enabled]
    deps: [pins/train_classifier.json, data/grids.zarr]
    outs:
      - data/classifier
      - reports/curves/classifier.csv: {cache: false}

  evaluate:
    cmd: python -m flows evaluate
    params: [
      evaluate.clip, evaluate.clip_shapes, evaluate.kid_shapes, evaluate.sets, evaluate.source_distances, sample,
      autoencoder.training.categories, text_encoder, text.enabled, text.latent, text.diffusion,
      text.training.categories, sampler,
      prompt_run, data.source,
      voxel.runs, voxel.network, voxel.diffusion, voxel_sampler, prior.diffusion, prior_sampler,
      superres.resolutions, superres.diffusion, superres_sampler,
    ]
    deps: [
      pins/evaluate.json, data/autoencoder, data/cascade, data/catalog/captions.json, data/catalog/meshes.zip,
      data/classifier, data/grids.zarr, data/latents.zarr, data/samples.zarr, data/source, data/text,
    ]
    outs:
      - data/nearest.json
      - reports/evaluation.json: {cache: false}
    metrics:
      - reports/metrics/autoencoder.json: {cache: false}
      - reports/metrics/text.json: {cache: false}

  sample_cascade:
    cmd: python -m flows sample_cascade
    params: [
      sample_cascade, sample.split,
      voxel.runs, voxel.network, voxel.diffusion, voxel_sampler, prior.diffusion, prior_sampler,
      superres.resolutions, superres.diffusion, superres_sampler,
    ]
    deps: [pins/sample_cascade.json, data/cascade, data/grids.zarr]
    outs: [data/cascade-samples]

  evaluate_cascade:
    cmd: python -m flows evaluate_cascade
    params: [
      evaluate.clip, evaluate.kid_shapes, evaluate.sets, evaluate.source_distances, evaluate.superres_shapes,
      sample_cascade, sample.split, superres.training.categories,
      voxel.runs, voxel.network, voxel.diffusion, voxel_sampler, prior.diffusion, prior_sampler,
      superres.resolutions, superres.diffusion, superres_sampler,
    ]
    deps: [pins/evaluate_cascade.json, data/cascade, data/cascade-samples, data/catalog/meshes.zip, data/grids.zarr]
    outs:
      - data/cascade-nearest
      - reports/cascade.json: {cache: false}
    metrics:
      - reports/metrics/cascade.json: {cache: false}
      - reports/metrics/superres.json: {cache: false}

  evaluate_completion:
    cmd: python -m flows evaluate_completion
    params: [
      evaluate.completion_shapes, sample.split, text.enabled, text.latent, text.training.categories,
      completion.modes, completion.training.categories,
    ]
    deps: [
      pins/evaluate_completion.json, data/catalog/captions.json, data/catalog/meshes.zip, data/catalog/shapes.json,
      data/grids.zarr, data/model, data/source,
    ]
    outs:
      - data/completion-sheets
      - reports/completion.json: {cache: false}
    metrics:
      - reports/metrics/completion.json: {cache: false}

  evaluate_surfaces:
    cmd: python -m flows evaluate_surfaces
    params: [evaluate.surface_shapes, sample.split]
    deps: [pins/evaluate_surfaces.json, data/catalog/meshes.zip, data/grids.zarr, data/model]
    outs:
      - reports/surfaces.json: {cache: false}
    metrics:
      - reports/metrics/surfaces.json: {cache: false}

  ablate:
    cmd: python -m flows ablate
    params: [ablate, text, text_encoder, sampler, sample, evaluate.clip, evaluate.clip_shapes]
    deps: [
      pins/ablate.json, data/autoencoder, data/catalog/captions.json, data/classifier, data/embeddings.zarr,
      data/grids.zarr, data/latents.zarr, data/source, data/text,
    ]
    outs:
      - data/ablation
      - reports/ablation.json: {cache: false}
    metrics:
      - reports/metrics/ablation.json: {cache: false}

  report:
    cmd: python -m flows report
    deps: [
      pins/report.json, data/ablation, data/cascade-nearest, data/cascade-samples, data/catalog/captions.json,
      data/catalog/skipped.json, data/catalog/twins.json, data/completion-sheets, data/grids-skipped.json,
      data/grids.zarr, data/long-captions.json, data/model, data/nearest.json, data/samples.zarr, reports/ablation.json,
      reports/cascade.json, reports/completion.json, reports/curves, reports/evaluation.json, reports/surfaces.json,
    ]
    outs:
      - reports/figures
      - reports/index.html
      - reports/tables: {cache: false}

plots:
  - Autoencoder, held-out IoU: {x: step, y: {reports/curves/autoencoder.csv: val_iou}}
  - Autoencoder, loss: {x: step, y: {reports/curves/autoencoder.csv: [loss, val_loss]}}
  - Text model, loss: {x: step, y: {reports/curves/text.csv: [loss, val_loss]}}
  - reports/curves/cascade: {x: step, y: [loss, val_loss], title: "The cascade, loss"}
  - Classifier, loss: {x: step, y: {reports/curves/classifier.csv: [loss, val_loss]}}
