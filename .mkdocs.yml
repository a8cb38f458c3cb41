# The manual as a searchable site: zensical build --strict -f .mkdocs.yml
# Zensical succeeds Material for MkDocs, and reads MkDocs' settings.
site_name: Holdout Guard
site_description: Seals your test set, and counts every look at it.
exclude_docs: |
  generate_reference.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false # The pages then load nothing from other sites.
  features: [content.code.copy, navigation.tabs, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
nav:
  - Start: index.md
  - Tutorials:
      - tutorials/table.md
      - tutorials/images.md
      - tutorials/prompt.md
  - How-to:
      - Seal data:
          - how-to/seal-your-data.md
          - how-to/changed-data.md
          - how-to/groups.md
          - how-to/time-series.md
          - how-to/kaggle-files.md
          - how-to/weights.md
      - Choose a model:
          - how-to/tune.md
          - how-to/early-stopping.md
          - how-to/own-metric.md
          - how-to/annotate-runs.md
          - how-to/mlflow.md
          - how-to/parallel-workers.md
          - how-to/terminal.md
      - Train a network:
          - how-to/image-folder.md
          - how-to/keras.md
          - how-to/lightning.md
          - how-to/hugging-face.md
      - Use the test set:
          - how-to/holdout-spent.md
          - how-to/compare-models.md
          - how-to/slices.md
          - how-to/study-errors.md
      - Deploy and maintain:
          - how-to/deploy.md
          - how-to/retrain.md
          - how-to/erase-data.md
      - Check existing work:
          - how-to/watch-a-script.md
          - how-to/import-past-work.md
          - how-to/audit-llm-logs.md
          - how-to/limit-llm-evaluations.md
      - Report and audit:
          - how-to/share-a-report.md
          - how-to/verify-a-report.md
          - how-to/audit.md
          - how-to/check-in-ci.md
      - Work with others:
          - how-to/team-on-git.md
          - how-to/postgresql.md
          - how-to/serve.md
          - how-to/run-a-contest.md
          - how-to/limit-an-agent.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/glossary.md
      - reference/findings.md
      - reference/sealing.md
      - reference/data-sets.md
      - reference/files.md
      - reference/prediction-files.md
      - reference/policies-and-stamps.md
      - reference/metrics.md
      - reference/comparisons.md
      - reference/networks.md
      - reference/watching.md
      - reference/importing.md
      - reference/llm-evaluations.md
      - reference/reports.md
      - reference/signatures.md
      - reference/json.md
      - reference/server.md
      - reference/contests.md
      - reference/ledger.md
      - reference/limits.md
      - reference/performance.md
  - Explanation:
      - explanation/why-reuse-misleads.md
      - explanation/looks.md
      - explanation/recognising-rows.md
      - explanation/protection.md
      - explanation/statistics.md
      - explanation/intervals.md
      - explanation/best-of-several.md
      - explanation/verdicts.md
  - Project:
      - changelog.md
      - contributing.md
