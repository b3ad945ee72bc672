"""Writes the tables of docs/settings.md from `Config`: python docs/make_settings.py"""

from pathlib import Path

from surefoot.cli.flags import choices_of, shown_default
from surefoot.config.settings import Config, group_of

PAGE = Path(__file__).with_name("settings.md")
MARKER = "<!-- docs/make_settings.py writes the rest of this page from Config. -->\n"


def page() -> str:
    """The page's own introduction, followed by a table for each group of settings."""
    tables: dict[str, str] = {}
    for name, field in Config.model_fields.items():
        group, choices = group_of(name), ", ".join(f"`{choice}`" for choice in choices_of(name))
        meaning = f"{field.description} One of {choices}." if choices else str(field.description)
        tables.setdefault(group, f"\n## {group.capitalize()}\n\n| setting | default | meaning |\n| --- | --- | --- |\n")
        tables[group] += f"| `{name}` | `{shown_default(name)}` | {meaning} |\n"
    return PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER + "".join(tables.values())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
