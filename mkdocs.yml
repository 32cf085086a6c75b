site_name: phifit
site_description: Exact, fast regression
theme:
  name: readthedocs
extra_css:
  - tables.css
nav:
  - Start: index.md
  - Choosing a model and a loss: choosing.md
  - Tutorial: tutorial.md
  - Basics:
      - Fitting: fitting.md
      - Formulas: formulas.md
      - Data and files: files.md
      - Calibration from a spreadsheet: calibration.md
      - Coming from other tools: coming-from.md
  - Models:
      - Smooths: smooths.md
      - Equations: equations.md
      - Kernels: kernels.md
      - Penalties, constraints and auto: penalties.md
  - Losses and weights:
      - Outliers: robust.md
      - Quantiles: quantiles.md
      - Weights and sigma: weights.md
  - Many groups, or many rows:
      - Groups: groups.md
      - Panels and many levels: panels.md
      - Rolling windows: rolling.md
      - Beyond memory: scale.md
  - Results:
      - Uncertainty: uncertainty.md
      - Diagnostics: diagnostics.md
      - Derived values: derived.md
      - Tables for a paper: tables.md
      - Pictures and reports: pictures.md
      - Saved models and exports: saved-models.md
  - Reference:
      - Commands: commands.md
      - Python API: api.md
      - scikit-learn estimators: scikit-learn.md
      - Gradient descent and CVXPY: solvers.md
      - The model file: model-file.md
      - Benchmarks: benchmarks.md
      - Benchmark tables: benchmark-tables.md
      - Architecture: architecture.md
markdown_extensions:
  - tables
  - fenced_code
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            members_order: source
