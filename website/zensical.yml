# website/manual.py adds `nav` and `site_url`. The paths are relative to the build directory.
site_name: autograd-core
docs_dir: pages
site_dir: site
use_directory_urls: false
extra_css: [assets/katex/katex.min.css, assets/site.css]
extra_javascript: [assets/katex/katex.min.js, assets/math.js]
theme:
  font: false # a web font would be requested from another host
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: lucide/sun, name: Switch to the dark theme }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: lucide/moon, name: Switch to the light theme }
markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [stubs]
          options:
            docstring_options: { warnings: false, returns_multiple_items: false }
            docstring_section_style: list
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_toc_entry: false
            show_signature: true
            separate_signature: true
            show_source: false
