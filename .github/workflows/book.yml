# Builds the book from the committed records, with VisDrone's val images, and publishes it on GitHub Pages.
name: Book

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - uses: actions/cache@v6
        with:
          path: datasets
          key: visdrone-val
      - run: make .venv/.ready
      - run: .venv/bin/repro data download visdrone --split val --data datasets
      - run: make book REPRO_DATA=datasets
      - uses: actions/upload-pages-artifact@v5
        with:
          path: work/laptop/book/_build/html

  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
