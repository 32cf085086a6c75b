site_name: phifit
site_description: Exact, fast regression
theme:
  name: readthedocs
nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Fitting: fitting.md
      - Equations: equations.md
      - Calibration from a spreadsheet: calibration.md
      - Weights and sigma: weights.md
      - Outliers: robust.md
      - Quantiles: quantiles.md
      - Uncertainty: uncertainty.md
      - Derived values: derived.md
      - Diagnostics: diagnostics.md
      - Groups: groups.md
      - Panels and many levels: panels.md
      - Rolling windows: rolling.md
      - Penalties, constraints and auto: penalties.md
      - Smooths: smooths.md
      - Kernels: kernels.md
      - Tables for a paper: tables.md
      - Pictures and reports: pictures.md
      - Saved models and exports: saved-models.md
      - Beyond memory: scale.md
      - scikit-learn estimators: scikit-learn.md
      - Coming from other tools: coming-from.md
  - Reference:
      - Formulas: formulas.md
      - Files: files.md
      - Gradient descent and CVXPY: solvers.md
      - Python API: api.md
      - Commands: commands.md
      - Benchmarks: benchmarks.md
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
