site_name: Surefoot
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
hooks: [tools/site_hooks.py]
extra_css: [style.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            heading_level: 3
            members_order: __all__
            merge_init_into_class: true
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false
            filters: ["!^_"]
nav:
  - index.md
  - Learning:
      - getting-started.md
      - algorithms.md
      - environments.md
      - limits.md
      - health.md
      - runs.md
      - scaling.md
      - own-loop.md
      - cloning.md
      - extending.md
      - from-stable-baselines3.md
  - Control:
      - design.md
      - plants.md
      - tasks.md
      - controllers.md
      - review.md
      - logs.md
      - rig.md
      - machine.md
  - Reference:
      - reference/python.md
      - commands.md
      - reference/settings.md
      - reference/metrics.md
      - formats.md
      - glossary.md
  - Background:
      - maths.md
      - results.md
      - architecture.md
      - contributing.md
      - changelog.md
