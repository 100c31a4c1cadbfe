"""Reading a list of names, one a line, for the character models. Token 0 marks a name's start and its end."""

import argparse
import random
from pathlib import Path


class Names:
    def __init__(self, path):
        names = [line.strip() for line in Path(path).read_text(encoding="utf-8-sig").splitlines() if line.strip()]
        if len(names) < 10:
            raise SystemExit(f"{path} must hold at least ten names, one on each line")
        random.Random(0).shuffle(names)
        self.letters = ["", *sorted(set("".join(names)))]
        numbers = {letter: number for number, letter in enumerate(self.letters)}
        coded = [[numbers[letter] for letter in name] for name in names]
        self.validation, self.training = coded[: len(coded) // 10], coded[len(coded) // 10 :]
        self.longest = max(map(len, names))

    def spell(self, tokens):
        return "".join(self.letters[token] for token in tokens[: [*tokens, 0].index(0)])


def command_line(description, steps):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", help="a text file with a name on each line, such as names.txt of karpathy/makemore")
    parser.add_argument("--steps", type=int, default=steps)
    options = parser.parse_args()
    return Names(options.names), options.steps
