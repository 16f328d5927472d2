title: DGF-YOLO and SMFF-YOLO, replicated
author: the repro maintainers
copyright: "2027"
only_build_toc_files: true

# `make book` has executed the notebooks through papermill, with the profile as their parameter.
execute:
  execute_notebooks: "off"

bibtex_bibfiles: [book/references.bib]

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

html:
  use_multitoc_numbering: false

sphinx:
  extra_extensions:
    - sphinx-mathjax-offline
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
  local_extensions:
    api_reference: book/_ext
    command_reference: book/_ext
    figure_links: book/_ext
  config:
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [tables.js]
    html_search_scorer: book/_static/search_scorer.js
    html_title: DGF-YOLO and SMFF-YOLO, replicated
    html_theme_options:
      navbar_persistent: []
    myst_heading_anchors: 3
    smartquotes: false  # they would turn --data into a dash
    nb_output_stderr: error
    autodoc_inherit_docstrings: false
    autodoc_member_order: bysource
    python_use_unqualified_type_names: true
    maximum_signature_line_length: 90
    toc_object_entries_show_parents: hide
