# `make site` builds the manual into build/site.
site_name: sqlrec
site_description: Recommenders and click models, trained from SQL
# A copy of the repository's pages and examples, so that their links hold both here and as Markdown
docs_dir: build/site-source
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The site fetches nothing from elsewhere.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }
plugins: [search]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - Guides:
      - Recommend from ratings: docs/guides/ratings.md
      - Show what is bought together: docs/guides/bought-together.md
      - Choose whom to mail: docs/guides/whom-to-mail.md
      - Rank a feed: docs/guides/feed.md
      - Retrain a click model nightly: docs/guides/nightly.md
      - Keep a live model fresh: docs/guides/live.md
      - Run an experiment: docs/guides/experiment.md
      - Use dbt or a scheduler: docs/guides/scheduling.md
  - Lists:
      - docs/events.md
      - docs/recommender.md
      - docs/recommending.md
      - docs/ranking.md
  - Click models and others:
      - docs/training.md
      - docs/features.md
      - docs/models.md
      - docs/search.md
      - docs/embeddings.md
      - docs/classical.md
      - docs/optimizing.md
      - docs/programs.md
  - In production:
      - docs/serving.md
      - docs/live.md
      - docs/experiments.md
      - docs/comparing.md
      - docs/console.md
      - docs/production.md
      - docs/store.md
  - Data:
      - docs/files.md
      - docs/databases.md
      - docs/warehouses.md
      - docs/other-databases.md
  - Scaling out:
      - docs/jobs.md
      - docs/clusters.md
      - docs/kubernetes.md
      - docs/pai.md
      - docs/stages.md
      - docs/spark.md
  - Reference:
      - docs/usage.md
      - docs/shells.md
      - docs/statements.md
      - docs/options.md
      - docs/commands.md
      - docs/python.md
      - docs/errors.md
      - docs/glossary.md
      - docs/performance.md
      - docs/sqlflow.md
      - CHANGELOG.md
  - For maintainers:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/formats.md
