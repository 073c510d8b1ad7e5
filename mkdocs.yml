site_name: ipyray
site_description: Run notebook cells on Ray
site_dir: build/site
strict: true
exclude_docs: |
  *.py
  __pycache__/
use_directory_urls: false # so that the built files open with no server

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # they would be fetched from the internet
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight:
      extend_pygments_lang: [{ name: python, lang: ipython3 }] # which knows magics
  - pymdownx.superfences
  - toc:
      permalink: true
      # As GitHub makes anchors, so that links work in a checkout too.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to:
      - Install: install.md
      - Move a notebook to another machine: how-to/move-a-notebook.md
      - Work where the data is: how-to/large-data.md
      - Run long work, and come back: how-to/long-work.md
      - Run a cell for many inputs: how-to/many-inputs.md
      - Keep a connection or a model open: how-to/keep-things-open.md
      - Take a sweep further: how-to/after-a-sweep.md
      - Find out why it failed: how-to/failures.md
      - Use your training library: libraries.md
      - Run Optuna code: optuna.md
      - Come from Ray, Tune or ipyparallel: migrating.md
  - Reference:
      - Clusters:
          - Starting and stopping: cluster.md
          - Over ssh: ssh.md
          - Files on the hosts: files.md
          - Slow and broken links: links.md
          - Slurm: slurm.md
          - Attaching: attach.md
      - Cells and actors:
          - Remote cells: remote.md
          - Values: values.md
          - Output and exceptions: output.md
          - Process state: process-state.md
          - Setups: setup.md
          - Actors: actor.md
          - GPUs: gpus.md
      - Sweeps:
          - Sweeps: tune.md
          - Trackers: trackers.md
          - RLlib and Tuners: rl.md
      - Views: views.md
      - Why it failed: why.md
      - Errors: errors.md
      - Flags and settings: flags.md
      - Python API: api.md
      - Limits: limits.md
      - Performance: performance.md
      - Architecture: architecture.md
