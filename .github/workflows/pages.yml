name: Site

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read
  pages: write
  id-token: write

concurrency: pages

jobs:
  publish:
    runs-on: ubuntu-latest
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pip install '.[docs]' --extra-index-url https://download.pytorch.org/whl/cpu
      - run: kinbench verify leaderboard
      # The leaderboard links to the manual if it finds one, so the manual comes first.
      - run: sphinx-build --fail-on-warning --doctree-dir "$RUNNER_TEMP/doctrees" docs site/manual
      - run: kinbench leaderboard leaderboard --format html --out site
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site
      - id: deploy
        uses: actions/deploy-pages@v5
