site_name: Ballast
site_dir: build/site
strict: true
use_directory_urls: false
theme:
  name: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [mkdocs-click, pymdownx.superfences, tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            inherited_members: true
            members_order: source
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - Guides:
      - dying-workers.md
      - usage.md
      - ci.md
      - dask.md
      - comparing.md
      - python.md
      - clusters.md
      - scheduling.md
      - predicting.md
      - dashboard.md
  - Background:
      - how-it-works.md
      - memory.md
      - placement.md
  - Reference:
      - api.md
      - commands.md
      - recording.md
      - experiments.md
      - graphs.md
      - queries.md
      - scans.md
      - reading.md
      - glossary.md
  - Measurements:
      - benchmarks.md
      - validation.md
      - graphly.md
      - index-layouts.md
  - development.md
