"""The colors of each theme, by the role that a picture gives them. Both palettes suit color-blind readers."""

Theme = dict[str, str]

# Each role has a (light, dark) pair.
COLORS = {
    "background": ("#ffffff", "#14181d"),
    "text": ("#1b1f24", "#e9edf1"),
    "muted": ("#5f6873", "#a3adb8"),
    "line": ("#56606b", "#9aa5b1"),
    "faint": ("#b9c0c8", "#4d5763"),
    "panel": ("#eef0f3", "#242b33"),
    "op": ("#39424e", "#cfd6de"),
    "value": ("#00639c", "#6cc0f5"),
    "value-fill": ("#dcecf9", "#16354a"),
    "gradient": ("#c2410c", "#ff9a5c"),
    "gradient-fill": ("#ffe9db", "#42271a"),
    "parameter": ("#b98600", "#e3b341"),
    "parameter-fill": ("#fff0c4", "#3b3216"),
    "group": ("#6b4c9a", "#b79ce6"),
    "group-fill": ("#efe9f7", "#2d2540"),
}
THEMES: dict[str, Theme] = {
    name: {role: pair[index] for role, pair in COLORS.items()} for index, name in enumerate(("light", "dark"))
}
