"""The manual: the repository's Markdown pages and the API reference, built by Zensical."""

import re
import shutil

import yaml

from website.api import write_api_pages
from website.course import get_notebook_url, list_linked_pages, list_notebooks
from website.tools import ROOT, SOURCE_DIRECTORY, run_module, write_text

HOME_PAGE = ROOT / "README.md"
SECTIONS = {  # the pages that are not listed go under "Manual"
    "Course": ["notebooks/README.md", "docs/browser.md", "docs/teaching.md"],
    "Gallery": ["docs/gallery.md"],
    "API": ["docs/reference.md", "docs/reference-nn.md"],
    "Development": ["docs/architecture.md", "CONTRIBUTING.md", "CHANGELOG.md"],
}
CODE_OR_LINK = re.compile(r"```.*?```|`[^`\n]*`|\]\((?P<target>[\w./-]+)(?=[)#])", re.DOTALL)


def is_solution(path):
    return path.suffix == ".ipynb" and path not in list_notebooks()


def format_page(path):
    """Return a Markdown page as it is, a directory as a list of links, and a source file as a listing."""
    if path.suffix == ".md":
        return path.read_text(encoding="utf-8")
    title = f"# {path.relative_to(ROOT).as_posix()}\n\n"
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix in (".py", ".md", ".ipynb"))
        return title + "".join(f"- [{file.name}]({path.name}/{file.name})\n" for file in files)
    return f"{title}```{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}```\n"


def copy_page(path, pages_directory):
    """Copy the page of `path`, and recursively what it links to. Return its path relative to `pages_directory`."""
    relative_path = path.relative_to(ROOT).as_posix()
    if path.suffix == ".ipynb":
        return get_notebook_url(path)
    is_image = path.suffix in (".svg", ".png")
    page = relative_path if is_image or path.suffix == ".md" else f"{relative_path}.md"
    if (destination := pages_directory / page).exists():
        return page
    write_text(destination, "")  # marks it as visited

    def rewrite_link(match):
        if match["target"] is None:
            return match[0]
        if not (target := (path.parent / match["target"]).resolve()).exists():
            raise SystemExit(f"{relative_path} links to {match['target']}, which does not exist")
        if is_solution(target):
            raise SystemExit(f"{relative_path} links to {match['target']}, which would publish solutions")
        return "](" + "../" * page.count("/") + copy_page(target, pages_directory)

    if is_image:
        shutil.copy(path, destination)
    else:
        write_text(destination, CODE_OR_LINK.sub(rewrite_link, format_page(path)))
    return page


def list_manual_pages():
    """Return the pages of docs/ that are in no other section, in the order of the home page's table."""
    home_text = HOME_PAGE.read_text(encoding="utf-8")
    pages = {f"docs/{path.name}" for path in ROOT.glob("docs/*.md")}.difference(*SECTIONS.values())
    return sorted(pages, key=lambda page: (page not in home_text, home_text.rfind(page), page))


def build_manual(build_directory, site_url):
    """Build the manual, and return the directory that holds it."""
    pages_directory = build_directory / "pages"
    sections = {"Home": [HOME_PAGE.name], "Manual": list_manual_pages()} | SECTIONS
    navigation = {
        title: [copy_page(ROOT / page, pages_directory) for page in pages if (ROOT / page).exists()]
        for title, pages in sections.items()
    }
    for path in list_linked_pages():
        copy_page(path, pages_directory)
    navigation["API"] += write_api_pages(pages_directory, build_directory / "stubs")

    shutil.copytree(SOURCE_DIRECTORY / "assets", pages_directory / "assets")
    ignore = shutil.ignore_patterns("contrib", "*.md", "*.mjs", "*.ttf", "*.woff")
    shutil.copytree(build_directory / "node_modules/katex/dist", pages_directory / "assets/katex", ignore=ignore)
    config = yaml.safe_load((SOURCE_DIRECTORY / "zensical.yml").read_text(encoding="utf-8"))
    config["nav"] = [{title: pages if len(pages) > 1 else pages[0]} for title, pages in navigation.items()]
    write_text(build_directory / "mkdocs.yml", yaml.safe_dump(config | {"site_url": site_url}))
    run_module("zensical", "build", cwd=build_directory)
    return build_directory / config["site_dir"]
