format: jb-book
root: notebooks/summary/index
parts:
  - caption: Verdicts
    chapters:
      - file: notebooks/summary/ledger
      - file: notebooks/summary/errata
      - file: book/contents
  - caption: DGF-YOLO
    chapters:
      - file: notebooks/dgf/network
      - file: notebooks/dgf/figure4
      - file: notebooks/dgf/dsa
      - file: notebooks/dgf/dga
      - file: notebooks/dgf/fsp
      - file: notebooks/dgf/table1
      - file: notebooks/dgf/table2
      - file: notebooks/dgf/table3
      - file: notebooks/dgf/table4
      - file: notebooks/dgf/table5
      - file: notebooks/dgf/table6
      - file: notebooks/dgf/table7
      - file: notebooks/dgf/table8
      - file: notebooks/dgf/table9
      - file: notebooks/dgf/table10
      - file: notebooks/dgf/figure9
      - file: notebooks/dgf/qualitative-results
  - caption: SMFF-YOLO
    chapters:
      - file: notebooks/smff/network
      - file: notebooks/smff/elan-sw
      - file: notebooks/smff/aaspp
      - file: notebooks/smff/wise-iou
      - file: notebooks/smff/table1
      - file: notebooks/smff/table2
      - file: notebooks/smff/table3
      - file: notebooks/smff/table4
      - file: notebooks/smff/table5
      - file: notebooks/smff/table6
      - file: notebooks/smff/table7
      - file: notebooks/smff/table8
      - file: notebooks/smff/qualitative-results
  - caption: Beyond the papers
    chapters:
      - file: notebooks/beyond/kestrel
      - file: notebooks/beyond/model-cards
      - file: notebooks/beyond/ablations
  - caption: Method
    chapters:
      - file: book/profiles
      - file: book/choices
      - file: book/smff-models
      - file: book/scoring
      - file: book/gpu
      - file: book/performance
  - caption: Tutorials
    chapters:
      - file: notebooks/tutorials/end-to-end
      - file: notebooks/tutorials/custom-block
      - file: notebooks/tutorials/fine-tuning
      - file: notebooks/tutorials/error-analysis
  - caption: Manual
    chapters:
      - file: book/sweeps
      - file: book/library
      - file: book/training
      - file: book/fine-tuning
      - file: book/survey
      - file: book/extending
      - file: book/data
      - file: book/records
      - file: book/contributing
  - caption: Reference
    chapters:
      - file: book/api
      - file: book/commands
      - file: book/references
