"""Time each compiled training step beside two variants: with only its model compiled, and with AMX switched off."""

import argparse

import contenders
import models

from run import print_heading, print_row, time_contenders

WORKLOADS = "lenet", "cnn", "vgg", "unet", "mobilenet", "lstm", "wide", "gpt-written", "vit"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*models.TRAINING, *models.LARGER], default=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("--burst", type=float, default=0.03, help="seconds that a variant runs in each round")
    options = parser.parse_args()
    columns = "compile(model): times as long", "without AMX: times as long", "the same, in the fastest rounds"
    print_heading("Variants of a compiled step", "workload", "whole step, ms", *columns)
    for name in options.only:
        whole, model, without_amx = time_contenders(name, ["compiled", *contenders.VARIANTS], options).values()
        ratios = model.median / whole.median, without_amx.median / whole.median
        print_row(name, whole, *(f"{x:.2f}" for x in (*ratios, min(without_amx.seconds) / min(whole.seconds))))


if __name__ == "__main__":
    main()
